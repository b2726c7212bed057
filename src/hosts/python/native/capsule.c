/* DLPack's capsules. Their destructor is C because one may outlive the package's modules at exit.
 * Python's functions come as pointers, so that one build serves every version of it. */
#include <cumr/cumr.h>

#include <dlpack/dlpack.h>

typedef struct {
    void *(*create)(void *pointer, const char *name, void (*destructor)(void *capsule));
    int (*is_valid)(void *capsule, const char *name);
    void *(*get_pointer)(void *capsule, const char *name);
} capsule_functions;

CUMR_API void cumr_python_bind_capsules(const capsule_functions *functions);

/* It needs the GIL, and consumes the tensor. NULL means that a Python exception is set. */
CUMR_API void *cumr_python_wrap_tensor(DLManagedTensorVersioned *tensor);

static const char name[] = "dltensor_versioned";
static capsule_functions python;

void cumr_python_bind_capsules(const capsule_functions *functions) {
    python = *functions;
}

/* A consumer takes the tensor over by renaming the capsule. */
static void destroy(void *capsule) {
    if (!python.is_valid(capsule, name)) return;
    DLManagedTensorVersioned *tensor = python.get_pointer(capsule, name);
    tensor->deleter(tensor);
}

void *cumr_python_wrap_tensor(DLManagedTensorVersioned *tensor) {
    void *capsule = python.create(tensor, name, destroy);
    if (!capsule) tensor->deleter(tensor);
    return capsule;
}
