/* Sweeps of the functions in plugin.h and instance.h. The plug-in opens once in a process, and
 * closes for good. */
#include "c/sweep.h"
#include "hosts/instance.h"

#include <cumr/plugin.h>

#include <stdlib.h>

static const sweep_variant policies[] = {
    {"no script", 0, NULL},
    {"a script", 0,
     "local Base = require('cumr').DeviceMemoryResource\n"
     "local mr = Base:new(env.device, { max_size = env.settings.size })\n"
     "function mr:allocate(size, stream) return Base.allocate(self, size, stream) end\n"
     "function mr:deallocate(ptr, size, stream) Base.deallocate(self, ptr, size, stream) end\n"
     "return mr"},
    {0}};

static void before(void) {
    if (!playing.variant.text) return;
    setenv("CUMR_POLICY", script(playing.variant.text), 1);
    setenv("CUMR_SETTINGS", "size=64MiB", 1);
}

static void *take(void) {
    void *ptr;
    FAULTED_VOID(ptr = cumr_plugin_alloc(KIB, 0, NULL));
    if (!ptr) assert_names_fault(playing.report);
    return ptr;
}

static void *take_without_fault(void) {
    void *ptr = cumr_plugin_alloc(KIB, 0, NULL);
    assert_non_null(ptr);
    assert_true(is_usable(ptr, KIB));
    return ptr;
}

static void a_first_allocation_that_fails_can_be_tried_again(void) {
    /* A new state's heap would take thousands of processes, and cumr_policy_load has its sweep. */
    fault_spare_realloc();
    cumr_plugin_free(take(), KIB, 0, NULL);
    cumr_plugin_free(take_without_fault(), KIB, 0, NULL);
    cumr_plugin_close();
}

static void a_pointers_failures_are_reported_and_the_close_leaves_nothing(void) {
    CUstream stream = host_stream_create();
    cumr_plugin_free(take_without_fault(), KIB, 0, NULL);
    void *ptr = take();
    FAULTED_VOID(cumr_plugin_record_stream(ptr, stream));
    FAULTED_VOID(cumr_plugin_free(ptr, KIB, 0, NULL));
    FAULTED_VOID(cumr_plugin_trim());
    cumr_plugin_free(take_without_fault(), KIB, 0, NULL);
    FAULTED_VOID(cumr_plugin_close());
    cumr_poll();
    host_stream_destroy(stream);
}

static void an_instance_opens_whole_or_not_at_all(void) {
    const cumr_setting setting = {"size", "32MiB"};
    const char *path = playing.variant.text ? script(playing.variant.text) : NULL;
    cumr_instance *instance;
    fault_spare_realloc();
    if (!FAULTED(cumr_instance_open(path, &setting, path ? 1 : 0, 0, true, &instance))) return;
    assert_serves(instance->resources[0]);
    cumr_instance_close(instance);
}

static void ignore_figures(void *user, const cumr_stats_figures *figures) {
    (void)user;
    (void)figures;
}

static void an_instance_serves_on_after_a_failed_call(void) {
    const char *path = playing.variant.text ? script(playing.variant.text) : NULL;
    cumr_instance *instance;
    cumr_resource *mr;
    void *ptr;
    add_peer_device();
    fault_spare_realloc();
    assert_ok(cumr_instance_open(path, NULL, 0, 0, true, &instance));
    FAULTED(cumr_instance_resource(instance, PEER, &mr));
    assert_ok(cumr_instance_resource(instance, PEER, &mr));
    assert_ok(cumr_allocate(mr, KIB, NULL, &ptr));
    FAULTED(cumr_instance_reload_with(instance, script(policies[1].text), NULL, 0));
    FAULTED(cumr_instance_visit_stats(instance, PEER, ignore_figures, NULL, NULL));
    assert_ok(cumr_deallocate(mr, ptr));
    FAULTED(cumr_instance_trim(instance, 0));
    assert_serves(instance->resources[0]);
    FAULTED_VOID(cumr_instance_close(instance));
    cumr_poll();
}

static const sweep rows[] = {
    SWEEP(a_first_allocation_that_fails_can_be_tried_again, DRIVER | HOST, .over = policies),
    SWEEP(a_pointers_failures_are_reported_and_the_close_leaves_nothing, DRIVER | HOST,
          .over = policies, .flags = MAY_LEAK),
    SWEEP(an_instance_opens_whole_or_not_at_all, DRIVER | HOST, .over = policies,
          .flags = VIA_SCRIPT),
    SWEEP(an_instance_serves_on_after_a_failed_call, DRIVER | HOST, .over = policies,
          .flags = MAY_LEAK | VIA_SCRIPT),
};

int main(int argc, char **argv) {
    const sweep_table table = {rows, COUNT_OF(rows), OWN_PROCESS, .before = before};
    return sweep_main(&table, argc, argv);
}
