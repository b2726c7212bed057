/* Threads that each serve a model of their own in a budget for half of them, while another puts
 * whatever it can to sleep, and trims. */
#include "c/script.h"
#include "core/base/lock.h"
#include "core/device/footprint.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { MODELS = 4, REQUESTS = 30, BLOCKS = 4 };

static cumr_resource *mr;
static atomic_int serving;

/* NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): there are only a few */
typedef struct {
    char tag[16];
    unsigned seed;
    cumr_buffer *blocks[BLOCKS];
    unsigned char bytes[BLOCKS];
    char failure[CUMR_ERROR_SIZE];
} model;

static cumr_status check(const model *self) {
    for (int i = 0; i < BLOCKS; i++) {
        unsigned char byte = self->bytes[i];
        size_t size = cumr_buffer_size(self->blocks[i]);
        if (size) CUMR_TRY(cumr_buffer_read(self->blocks[i], size - 1, &byte, 1, NULL));
        if (byte != self->bytes[i]) return CUMR_FAIL(CUMR_ERROR_DRIVER, "a block has changed");
    }
    return CUMR_OK;
}

static cumr_status replace_block(model *self) {
    int i = rand_r(&self->seed) % BLOCKS;
    CUMR_TRY(cumr_buffer_allocate(mr, i ? MIB + 1 : KIB, NULL, &self->blocks[i]));
    self->bytes[i] = (unsigned char)rand_r(&self->seed);
    return cumr_buffer_fill(self->blocks[i], &self->bytes[i], 1, NULL);
}

static cumr_status answer(model *self) {
    CUMR_TRY(cumr_virtual_wake(mr, &(cumr_wake_options){sizeof(cumr_wake_options), self->tag, NULL},
                               NULL));
    CUMR_TRY(check(self));
    return replace_block(self);
}

/* A block is released whether it sleeps or not. While the others are in use there may be no room.
 */
static cumr_status serve(model *self) {
    CUMR_TRY(cumr_tag_set(self->tag));
    for (int served = 0; served < REQUESTS;) {
        cumr_buffer **next = &self->blocks[rand_r(&(unsigned){self->seed}) % BLOCKS];
        CUMR_TRY(cumr_buffer_release(*next));
        *next = NULL;
        CUMR_TRY(cumr_stay_awake_begin(self->tag));
        cumr_status status = answer(self);
        CUMR_TRY(cumr_stay_awake_end(self->tag));
        if (status != CUMR_ERROR_OUT_OF_MEMORY) CUMR_TRY(status);
        served += status == CUMR_OK;
        cumr_sleep(rand_r(&self->seed) % (2 * 1000 * 1000));
    }
    return CUMR_OK;
}

static void *run_model(void *argument) {
    model *self = argument;
    if (serve(self) != CUMR_OK)
        snprintf(self->failure, sizeof self->failure, "%s", cumr_last_error());
    serving--;
    return NULL;
}

TEST(models_keep_their_contents_and_the_budget_holds) {
    static model models[MODELS];
    const cumr_setting budget = {"budget", "14MiB"};
    cumr_policy_options options = {
        .struct_size = sizeof options, .settings = &budget, .setting_count = 1};
    cumr_policy *loaded;
    cumr_resource *own;
    pthread_t threads[MODELS];
    cumr_stats_figures figures = {.struct_size = sizeof figures};
    size_t slept = 0, bytes;
    assert_ok(cumr_policy_load(SOURCE_DIR "/examples/models.lua", &options, &loaded));
    assert_ok(cumr_policy_resource(loaded, 0, &own));
    assert_ok(cumr_stats_create(own, NULL, &mr));
    serving = MODELS;
    for (unsigned i = 0; i < MODELS; i++) {
        snprintf(models[i].tag, sizeof models[i].tag, "models/%u", i);
        models[i].seed = i;
        assert_int_equal(pthread_create(&threads[i], NULL, run_model, &models[i]), 0);
    }
    for (int round = 0; serving; round++, cumr_sleep(5L * 1000 * 1000)) {
        if (round % 8 == 0) assert_ok(cumr_virtual_sleep(mr, NULL, &bytes));
        if (round % 8 == 0) slept += bytes;
        if (round % 8 == 4) assert_ok(cumr_resource_trim(mr, 0));
        if (round % 8 == 6)
            assert_ok(cumr_policy_reload(loaded, SOURCE_DIR "/examples/models.lua"));
    }
    for (int i = 0; i < MODELS; i++) pthread_join(threads[i], NULL);
    for (int i = 0; i < MODELS; i++) {
        assert_string_equal(models[i].failure, "");
        for (int k = 0; k < BLOCKS; k++) assert_ok(cumr_buffer_release(models[i].blocks[k]));
    }
    assert_true(slept);
    assert_ok(cumr_stats_get(mr, NULL, &figures));
    assert_int_equal(figures.current_bytes + figures.sleeping_bytes, 0);
    cumr_footprint footprint;
    cumr_footprint_read(0, &footprint);
    assert_in_range(footprint.bytes[CUMR_ALL_SIZES].peak, 8 * MIB, 14 * MIB);
    cumr_resource_release(mr);
    cumr_resource_release(own);
    cumr_policy_close(loaded);
}

int main(void) {
    const struct CMUnitTest tests[] = {CHECKED(models_keep_their_contents_and_the_budget_holds)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
