/* Shows PyTorch's captures to cumr; native.h says why. */
#include "core/order.h"
#include "hosts/python/native/native.h"

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static CUstream expected[CUMR_MAX_DEVICES];
static cumr_order witnesses[CUMR_MAX_DEVICES]; /* cumr knows of a capture while one is held */
static atomic_int expected_count;

static void expect(int device, CUstream stream) {
    expected_count += (stream != NULL) - (expected[device] != NULL);
    expected[device] = stream;
}

void cumr_python_expect_capture(int device, cumr_cuda_stream stream) {
    if (cumr_check_device_number(device) != CUMR_OK) return;
    pthread_mutex_lock(&lock);
    cumr_order_drop(&witnesses[device]);
    expect(device, stream);
    pthread_mutex_unlock(&lock);
}

static void look_at(int device) {
    cumr_context *context;
    uint64_t id;
    if (cumr_context_get(device, &context) != CUMR_OK ||
        cumr_stream_identify(context, expected[device], &id) != CUMR_OK || id)
        return;
    witnesses[device] = (cumr_order){.handle = expected[device], .context = context};
    cumr_order_outlive(&witnesses[device]);
    expect(device, NULL);
}

void cumr_python_look_for_captures(void) {
    if (!expected_count || cumr_is_forked) return;
    pthread_mutex_lock(&lock);
    for (int device = 0; device < CUMR_MAX_DEVICES; device++)
        if (expected[device]) look_at(device);
    pthread_mutex_unlock(&lock);
}
