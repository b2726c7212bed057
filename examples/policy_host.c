/* A C host whose GPU memory a script governs: policy_host examples/counting.lua */
#include <cumr/cumr.h>
#include <cumr/policy.h>

#include <stdio.h>
#include <stdlib.h>

static void check(cumr_status status) {
    if (status == CUMR_OK) return;
    fprintf(stderr, "%s\n", cumr_last_error());
    exit(EXIT_FAILURE);
}

static cumr_status report(void *user, const cumr_value *arguments, size_t count,
                          cumr_value *result) {
    (void)user, (void)result;
    if (count != 1 || arguments[0].type != CUMR_VALUE_STRING)
        return cumr_set_error(CUMR_ERROR_INVALID_ARGUMENT, "it takes one string");
    puts(arguments[0].as.string);
    return CUMR_OK;
}

int main(int argc, char **argv) {
    if (argc != 2) check(cumr_set_error(CUMR_ERROR_INVALID_ARGUMENT, "usage: policy_host POLICY"));
    const cumr_host_function functions[] = {{.name = "report", .callback = report}};
    const cumr_policy_options options = {
        .struct_size = sizeof options, .host_functions = functions, .host_function_count = 1};
    cumr_policy *policy;
    cumr_resource *mr;
    check(cumr_policy_load(argv[1], &options, &policy));
    check(cumr_policy_resource(policy, 0, &mr));

    void *first, *second; /* NULL is the default stream; any CUstream will do */
    check(cumr_allocate(mr, 1024, NULL, &first));
    check(cumr_deallocate(mr, first));
    check(cumr_allocate(mr, 4096, NULL, &second));

    cumr_policy_close(policy); /* Lua is gone, and the memory is still good */
    check(cumr_deallocate(mr, second));
    cumr_resource_release(mr);
    printf("live allocations: %zu\n", cumr_live_count(CUMR_LIVE_ALLOCATIONS));
    return 0;
}
