/* Allocates through the plug-in library, under the policy that CUMR_POLICY names. */
#include <cumr/plugin.h>

#include <stdio.h>

int main(void) {
    void *ptr = cumr_plugin_alloc(1024, 0, NULL);
    if (!ptr) return 1;
    cumr_plugin_free(ptr, 1024, 0, NULL);
    cumr_plugin_close();
    printf("live allocations: %zu\n", cumr_live_count(CUMR_LIVE_ALLOCATIONS));
    return 0;
}
