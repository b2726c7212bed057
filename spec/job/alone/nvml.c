/* As much of NVML as a test needs, for the simulator's first device. */
#include <stdio.h>
#include <string.h>

#define GIB (1ULL << 30)

int nvmlInit_v2(void);
int nvmlInit_v2(void) {
    return 0;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device);
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **device) {
    *device = NULL;
    return index != 0;
}

int nvmlDeviceGetUUID(void *device, char *text, unsigned size);
int nvmlDeviceGetUUID(void *device, char *text, unsigned size) {
    snprintf(text, size, "GPU-63756d72-2073-696d-756c-61746f722000");
    return device != NULL;
}

int nvmlDeviceGetMemoryInfo(void *device, unsigned long long *figures);
int nvmlDeviceGetMemoryInfo(void *device, unsigned long long *figures) {
    if (figures) memcpy(figures, (unsigned long long[]){80 * GIB, 70 * GIB, 10 * GIB}, 24);
    return device || !figures;
}

int nvmlDeviceGetMemoryInfo_v2(void *device, unsigned long long *figures);
int nvmlDeviceGetMemoryInfo_v2(void *device, unsigned long long *figures) {
    memcpy(figures + 1, (unsigned long long[]){80 * GIB, GIB, 70 * GIB, 9 * GIB}, 32);
    return device != NULL;
}
