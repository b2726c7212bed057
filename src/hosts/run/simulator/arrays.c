/* Arrays, which take memory and can do nothing else. */
#include "hosts/run/simulator/library.h"

enum { ARRAY_ALIGNMENT = 65536, MOST_TEXELS_ALONG = 1 << 17 };

/* A handle is the address of the memory. If the mapping is deferred, it is the size with this bit.
 */
enum { DEFERRED = 1 };

static size_t channel_size(CUarray_format format) {
    if (format == CU_AD_FORMAT_UNSIGNED_INT8 || format == CU_AD_FORMAT_SIGNED_INT8) return 1;
    return format == CU_AD_FORMAT_UNSIGNED_INT16 || format == CU_AD_FORMAT_SIGNED_INT16 ||
                   format == CU_AD_FORMAT_HALF
               ? 2
               : 4;
}

static size_t at_level(size_t extent, unsigned level) {
    return extent >> level ? extent >> level : 1;
}

static CUresult create(CUdeviceptr *handle, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels) {
    size_t size = 0;
    if (!shape->Width || (shape->Width | shape->Height | shape->Depth) > MOST_TEXELS_ALONG ||
        shape->NumChannels - 1 > 3 || levels - 1 > 17)
        return CUDA_ERROR_INVALID_VALUE;
    for (unsigned level = 0; level < levels; level++)
        size += at_level(shape->Width, level) * at_level(shape->Height, level) *
                at_level(shape->Depth, level) * shape->NumChannels * channel_size(shape->Format);
    size = sim_round_up(size, ARRAY_ALIGNMENT);
    if (!(shape->Flags & CUDA_ARRAY3D_DEFERRED_MAPPING)) return sim_memory_allocate(handle, size);
    *handle = size | DEFERRED;
    return CUDA_SUCCESS;
}

LIBRARY_CALL(library_array_3d, cuArray3DCreate, "_v2", 3020,
             (CUdeviceptr * handle, const CUDA_ARRAY3D_DESCRIPTOR *shape)) {
    return create(handle, shape, 1);
}

LIBRARY_CALL(library_array, cuArrayCreate, "_v2", 3020,
             (CUdeviceptr * handle, const CUDA_ARRAY_DESCRIPTOR *flat)) {
    CUDA_ARRAY3D_DESCRIPTOR shape = {flat->Width,  flat->Height,      0,
                                     flat->Format, flat->NumChannels, 0};
    return create(handle, &shape, 1);
}

LIBRARY_CALL(library_mipmap, cuMipmappedArrayCreate, "", 5000,
             (CUdeviceptr * handle, const CUDA_ARRAY3D_DESCRIPTOR *shape, unsigned levels)) {
    return create(handle, shape, levels);
}

LIBRARY_CALL(library_array_destroy, cuArrayDestroy, "", 2000, (CUdeviceptr self)) {
    if (!self) return CUDA_ERROR_INVALID_HANDLE;
    return self & DEFERRED ? CUDA_SUCCESS : sim_memory_free(self);
}

LIBRARY_CALL(library_mipmap_destroy, cuMipmappedArrayDestroy, "", 5000, (CUdeviceptr self)) {
    return library_array_destroy(self);
}

LIBRARY_CALL(library_array_needs, cuArrayGetMemoryRequirements, "", 11060,
             (CUDA_ARRAY_MEMORY_REQUIREMENTS * needs, CUdeviceptr self, CUdevice device)) {
    (void)device;
    if (!(self & DEFERRED)) return CUDA_ERROR_INVALID_VALUE;
    *needs =
        (CUDA_ARRAY_MEMORY_REQUIREMENTS){.size = self - DEFERRED, .alignment = ARRAY_ALIGNMENT};
    return CUDA_SUCCESS;
}

LIBRARY_CALL(library_mipmap_needs, cuMipmappedArrayGetMemoryRequirements, "", 11060,
             (CUDA_ARRAY_MEMORY_REQUIREMENTS * needs, CUdeviceptr self, CUdevice device)) {
    return library_array_needs(needs, self, device);
}
