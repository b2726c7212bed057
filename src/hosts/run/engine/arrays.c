/* Arrays. Their layout is the driver's secret, but it tells the size of one that is made without
 * memory. So such a twin is made first. */
#include "hosts/run/engine/engine.h"

typedef struct {
    CUDA_ARRAY3D_DESCRIPTOR shape;
    const CUDA_ARRAY_DESCRIPTOR *flat; /* if it was asked for in that form */
    bool is_mipmap;
    unsigned levels;
} request;

typedef union {
    CUarray plain;
    CUmipmappedArray mipmap;
    uintptr_t key;
} handle;

static CUresult make(const request *self, handle *made) {
    if (self->flat) return run_driver.array_create(&made->plain, self->flat);
    return self->is_mipmap ? run_driver.mipmap_create(&made->mipmap, &self->shape, self->levels)
                           : run_driver.array_3d_create(&made->plain, &self->shape);
}

static CUresult unmake(bool is_mipmap, handle made) {
    return is_mipmap ? run_driver.mipmap_destroy(made.mipmap)
                     : run_driver.array_destroy(made.plain);
}

static CUresult ask_twin(request twin, int device, size_t *size) {
    CUDA_ARRAY_MEMORY_REQUIREMENTS needs = {0};
    handle made;
    twin.flat = NULL;
    twin.shape.Flags |= CUDA_ARRAY3D_DEFERRED_MAPPING;
    CUresult result = make(&twin, &made);
    if (result != CUDA_SUCCESS) return result;
    result = twin.is_mipmap ? run_ask.mipmap_needs(&needs, made.mipmap, device)
                            : run_ask.array_needs(&needs, made.plain, device);
    unmake(twin.is_mipmap, made);
    *size = needs.size;
    return result;
}

/* For a device or a format that has no twin. No channel is larger than 4 bytes, and all further
 * levels are together no larger than the first. */
static size_t most_for(const request *self) {
    const CUDA_ARRAY3D_DESCRIPTOR *shape = &self->shape;
    bool is_bytes =
        shape->Format == CU_AD_FORMAT_UNSIGNED_INT8 || shape->Format == CU_AD_FORMAT_SIGNED_INT8;
    double bytes = (double)shape->Width * (double)cumr_max(shape->Height, 1) *
                   (double)cumr_max(shape->Depth, 1) * shape->NumChannels * (is_bytes ? 1 : 4) *
                   (self->levels > 1 ? 2 : 1);
    return bytes < (double)CUMR_MAX_SIZE ? (size_t)bytes : CUMR_MAX_SIZE;
}

static size_t size_of(const request *self, int device) {
    size_t size = 0;
    if (RUN_RELAXED(ask_twin(*self, device, &size)) != CUDA_SUCCESS) size = most_for(self);
    return size > RUN_PAGE / 2 ? run_round_up(size, RUN_PAGE) : size;
}

static CUresult attempt(const request *self, run_place place, size_t size, handle *made) {
    CUresult result = run_precharge(place.device, size);
    if (result != CUDA_SUCCESS) return result;
    result = make(self, made);
    if (result != CUDA_SUCCESS) return run_abandon(place.device, size, result);
    run_block block = {made->key, size, .context = place.context, .device = place.device,
                       .kind = RUN_ARRAY};
    run_settle(place.device, size, size);
    if (run_ledger_add(block, NULL)) return CUDA_SUCCESS;
    RUN_RELAXED(unmake(self->is_mipmap, *made));
    run_refund(&block);
    return CUDA_ERROR_OUT_OF_MEMORY;
}

/* The memory of a sparse or deferred array comes from cuMemCreate, and is counted there. */
static CUresult create(const request *self, handle *made) {
    run_place place;
    if (self->shape.Flags & (CUDA_ARRAY3D_SPARSE | CUDA_ARRAY3D_DEFERRED_MAPPING) ||
        !run_current_place(&place))
        return make(self, made);
    size_t size = size_of(self, place.device);
    return RUN_ALLOCATE(place.device, size, NULL, attempt(self, place, size, made));
}

static CUresult array_create(CUarray *array, const CUDA_ARRAY_DESCRIPTOR *flat) {
    handle made = {0};
    if (!array || !flat) return run_driver.array_create(array, flat);
    CUDA_ARRAY3D_DESCRIPTOR shape = {flat->Width,  flat->Height,      0,
                                     flat->Format, flat->NumChannels, 0};
    CUresult result = create(&(request){shape, .flat = flat}, &made);
    if (result == CUDA_SUCCESS) *array = made.plain;
    return result;
}

static CUresult array_3d_create(CUarray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape) {
    handle made = {0};
    if (!array || !shape) return run_driver.array_3d_create(array, shape);
    CUresult result = create(&(request){.shape = *shape}, &made);
    if (result == CUDA_SUCCESS) *array = made.plain;
    return result;
}

static CUresult mipmap_create(CUmipmappedArray *array, const CUDA_ARRAY3D_DESCRIPTOR *shape,
                              unsigned levels) {
    handle made = {0};
    if (!array || !shape) return run_driver.mipmap_create(array, shape, levels);
    CUresult result = create(&(request){*shape, .is_mipmap = true, .levels = levels}, &made);
    if (result == CUDA_SUCCESS) *array = made.mipmap;
    return result;
}

static CUresult destroy(bool is_mipmap, handle array) {
    run_block block;
    bool is_counted = run_ledger_take(array.key, RUN_ARRAY, NULL, &block);
    CUresult result = unmake(is_mipmap, array);
    if (is_counted && result == CUDA_SUCCESS) run_refund(&block);
    else if (is_counted) run_ledger_add(block, NULL);
    return result;
}

static CUresult array_destroy(CUarray array) {
    return destroy(false, (handle){.plain = array});
}

static CUresult mipmap_destroy(CUmipmappedArray array) {
    return destroy(true, (handle){.mipmap = array});
}

void run_add_array_calls(run_calls *calls) {
    calls->array_create = array_create;
    calls->array_3d_create = array_3d_create;
    calls->array_destroy = array_destroy;
    calls->mipmap_create = mipmap_create;
    calls->mipmap_destroy = mipmap_destroy;
}
