/* Under a policy: questions about a pointer, which the driver would answer for the page. */
#include "hosts/run/engine/engine.h"

#define WAY_OUT "does not work on memory that a policy serves; run without --policy"

/* The driver's own identifiers count up from 1. */
#define OWN_BUFFER_ID (UINT64_C(1) << 62)

static CUresult address_range(CUdeviceptr *start, size_t *size, CUdeviceptr ptr) {
    run_block block;
    if (!run_ledger_find_served(ptr, &block)) return run_driver.address_range(start, size, ptr);
    if (start) *start = block.key;
    if (size) *size = block.size;
    return CUDA_SUCCESS;
}

static bool is_about_block(CUpointer_attribute attribute) {
    return attribute == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR ||
           attribute == CU_POINTER_ATTRIBUTE_RANGE_SIZE ||
           attribute == CU_POINTER_ATTRIBUTE_BUFFER_ID || attribute == CU_POINTER_ATTRIBUTE_CONTEXT;
}

static void answer(const run_block *block, CUpointer_attribute attribute, void *value) {
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR: *(CUdeviceptr *)value = block->key; break;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE: *(size_t *)value = block->size; break;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID: *(uint64_t *)value = OWN_BUFFER_ID | block->serial; break;
    case CU_POINTER_ATTRIBUTE_CONTEXT: *(CUcontext *)value = block->context; break;
    default: break;
    }
}

static CUresult get_attribute(void *value, CUpointer_attribute attribute, CUdeviceptr ptr) {
    run_block block;
    if (!value || !is_about_block(attribute) || !run_ledger_find_served(ptr, &block))
        return run_driver.get_attribute(value, attribute, ptr);
    answer(&block, attribute, value);
    return CUDA_SUCCESS;
}

static CUresult get_attributes(unsigned count, CUpointer_attribute *attributes, void **values,
                               CUdeviceptr ptr) {
    run_block block;
    CUresult result = run_driver.get_attributes(count, attributes, values, ptr);
    if (result == CUDA_SUCCESS && run_ledger_find_served(ptr, &block))
        for (unsigned i = 0; i < count; i++) answer(&block, attributes[i], values[i]);
    return result;
}

static CUresult set_attribute(const void *value, CUpointer_attribute attribute, CUdeviceptr ptr) {
    run_block block;
    CUresult result = run_driver.set_attribute(value, attribute, ptr);
    if (result != CUDA_SUCCESS && run_ledger_find_served(ptr, &block))
        RUN_SAY_ONCE("cuPointerSetAttribute " WAY_OUT);
    return result;
}

/* A handle stands for the driver's whole allocation, so a part of one must not get it. */
static CUresult ipc_handle(CUipcMemHandle *handle, CUdeviceptr ptr) {
    run_block block;
    CUdeviceptr start = 0;
    if (!run_ledger_find_served(ptr, &block)) return run_driver.ipc_handle(handle, ptr);
    run_driver.address_range(&start, NULL, ptr);
    CUresult result =
        start == block.key ? run_driver.ipc_handle(handle, ptr) : CUDA_ERROR_INVALID_VALUE;
    if (result != CUDA_SUCCESS) RUN_SAY_ONCE("cudaIpcGetMemHandle " WAY_OUT);
    return result;
}

void run_add_pointer_calls(run_calls *calls) {
    calls->address_range = address_range;
    calls->get_attribute = get_attribute;
    calls->get_attributes = get_attributes;
    calls->set_attribute = set_attribute;
    calls->ipc_handle = ipc_handle;
}
