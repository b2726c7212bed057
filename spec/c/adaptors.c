#include "c/adaptors.h"

#include <string.h>

static cumr_status create_layer(char letter, cumr_resource *upstream, cumr_resource **mr) {
    const cumr_stats_options tracking = {sizeof tracking, .track_live = true};
    switch (letter) {
    case 'Q': return cumr_quota_create(upstream, mr);
    case 'S': return cumr_stats_create(upstream, NULL, mr);
    case 'L': return cumr_stats_create(upstream, &tracking, mr);
    case 'F': return cumr_faults_create(upstream, NULL, mr);
    case 'T': return cumr_trace_create(upstream, NULL, mr);
    default: return cumr_adaptor_create(upstream, mr);
    }
}

cumr_resource *stack_on(const char *layers, cumr_resource *source) {
    cumr_resource *top = source;
    for (size_t i = strlen(layers); i-- > 0;) {
        cumr_resource *upstream = top;
        assert_ok(create_layer(layers[i], upstream, &top));
        cumr_resource_release(upstream);
    }
    return top;
}

cumr_resource *host_memory(void) {
    cumr_resource *mr;
    assert_ok(probe_create(NULL, CUMR_NO_DEVICE, &mr));
    return mr;
}

cumr_quota_usage usage_of(cumr_resource *mr, const char *tag) {
    cumr_quota_usage usage = {.struct_size = sizeof usage};
    assert_ok(cumr_quota_get_usage(mr, tag, &usage));
    return usage;
}

cumr_stats_figures figures_of(cumr_resource *mr, const char *tag) {
    cumr_stats_figures figures = {.struct_size = sizeof figures};
    assert_ok(cumr_stats_get(mr, tag, &figures));
    return figures;
}

void *allocate_as(const char *tag, cumr_resource *mr, size_t size, CUstream stream) {
    const char *previous = cumr_tag_get();
    assert_ok(cumr_tag_set(tag));
    void *ptr = allocate_on(mr, size, stream);
    assert_ok(cumr_tag_set(previous));
    return ptr;
}

int tagged_teardown(void **state) {
    cumr_tag_set(NULL);
    return script_teardown(state);
}
