/* The life of pools and routes. */
#include "hosts/torch/pools.h"

#include "hosts/python/native/native.h"

#include <inttypes.h>

torch_pools torch_pools_of[CUMR_MAX_DEVICES] = {{.lock = PTHREAD_MUTEX_INITIALIZER}};

static cumr_status refuse(cumr_torch_pool_id id, const char *cause) {
    return CUMR_FAIL(CUMR_ERROR_INVALID_ARGUMENT, "the memory pool (%" PRIu64 ", %" PRIu64 ") %s",
                     id.first, id.second, cause);
}

static cumr_status lock(int device) {
    CUMR_TRY(torch_check_device(device));
    pthread_mutex_lock(&torch_pools_of[device].lock);
    return CUMR_OK;
}

cumr_status torch_pools_unlock(int device, cumr_status status) {
    pthread_mutex_unlock(&torch_pools_of[device].lock);
    return status;
}

/* One without users is gone for good, and its id may name a new one. */
static torch_pool *find(int device, cumr_torch_pool_id id) {
    torch_pool *pool = torch_pools_of[device].list;
    while (pool && !(pool->users && torch_is_same_pool(pool->id, id))) pool = pool->next;
    return pool;
}

cumr_status torch_pool_lock(int device, cumr_torch_pool_id id, torch_pool **pool) {
    CUMR_TRY(lock(device));
    *pool = find(device, id);
    return *pool ? CUMR_OK : torch_pools_unlock(device, refuse(id, "does not exist"));
}

static torch_pool *add_pool(int device, cumr_torch_pool_id id, void *source) {
    torch_pool *pool = malloc(sizeof *pool);
    if (!pool) return NULL;
    *pool = (torch_pool){.next = torch_pools_of[device].list,
                         .id = id,
                         .origin = {source ? NULL : torch_instance, source}};
    return torch_pools_of[device].list = pool;
}

torch_pool *torch_pool_of_no_id(int device) {
    torch_pool *pool = torch_pools_of[device].list;
    while (pool && torch_is_pool(pool->id)) pool = pool->next;
    return pool ? pool : add_pool(device, (cumr_torch_pool_id){0}, NULL);
}

static cumr_status retain(int device, cumr_torch_pool_id id, void *source, bool is_mem_pool,
                          torch_pool **pool) {
    *pool = find(device, id);
    if (*pool && source) return refuse(id, "exists, and cannot be given another allocator");
    if (!*pool) {
        *pool = add_pool(device, id, source);
        if (!*pool) return CUMR_NO_HOST_MEMORY();
        (*pool)->is_mem_pool = is_mem_pool;
    }
    (*pool)->users++;
    return CUMR_OK;
}

cumr_status cumr_torch_pool_retain(int device, cumr_torch_pool_id id, void *source) {
    torch_pool *pool;
    cumr_status status = lock(device);
    if (status == CUMR_OK)
        status = torch_pools_unlock(device, retain(device, id, source, true, &pool));
    if (status != CUMR_OK && source) torch_host.drop(source);
    return status;
}

static torch_route *find_route(int device, cumr_torch_pool_id id) {
    torch_route *route = torch_pools_of[device].routes;
    while (route && !torch_is_same_pool(route->pool->id, id)) route = route->next;
    return route;
}

static torch_route *take_route(int device, cumr_torch_pool_id id) {
    torch_route *route = find_route(device, id), *before = torch_pools_of[device].routes;
    if (!route) return NULL;
    while (before != route && before->next != route) before = before->next;
    if (before == route) torch_pools_of[device].routes = route->next;
    else before->next = route->next;
    return route;
}

static void destroy_route(torch_route *route) {
    if (!route) return;
    if (route->watch.handle) cumr_capture_unwatch(&route->watch);
    torch_host.drop(route->filter);
    free(route);
}

/* A capture that failed leaves its route behind, and the filter refers to the graph. */
cumr_status cumr_torch_pool_release(int device, cumr_torch_pool_id id) {
    torch_pool *pool;
    if (cumr_is_forked) return CUMR_OK;
    CUMR_TRY(torch_pool_lock(device, id, &pool));
    torch_route *route = --pool->users ? NULL : take_route(device, id);
    torch_pools_unlock(device, CUMR_OK);
    destroy_route(route);
    return CUMR_OK;
}

cumr_status cumr_torch_pool_users(int device, cumr_torch_pool_id id, int *users) {
    CUMR_TRY(lock(device));
    const torch_pool *pool = find(device, id);
    *users = pool ? pool->users : 0;
    return torch_pools_unlock(device, CUMR_OK);
}

cumr_status cumr_torch_pool_set_policy(int device, cumr_torch_pool_id id, cumr_instance *instance) {
    torch_pool *pool;
    CUMR_TRY(torch_pool_lock(device, id, &pool));
    if (pool->arenas || pool->origin.source)
        return torch_pools_unlock(device, refuse(id, "has its source of memory already"));
    pool->origin.instance = instance;
    return torch_pools_unlock(device, CUMR_OK);
}

cumr_status cumr_torch_pool_set(int device, cumr_torch_pool_id id, cumr_torch_pool_option option,
                                bool value) {
    torch_pool *pool;
    CUMR_TRY(torch_pool_lock(device, id, &pool));
    *(option == CUMR_TORCH_USE_ON_OOM ? &pool->is_used_on_oom : &pool->is_unsplit) = value;
    return torch_pools_unlock(device, CUMR_OK);
}

/* A graph's route begins just before its capture, and takes nothing until then. No other route's
 * stream is watched, since it may be destroyed before the route ends. */
static bool is_for_capture(void *filter, cumr_cuda_stream current) {
    return !cumr_is_token(current) &&
           (torch_is_capturing(current) || !torch_host.filter_takes(filter, current));
}

static cumr_status add_route(int device, cumr_torch_pool_id id, torch_route *route) {
    if (find_route(device, id)) return refuse(id, "is already being allocated to");
    CUMR_TRY(retain(device, id, NULL, false, &route->pool));
    route->next = torch_pools_of[device].routes;
    torch_pools_of[device].routes = route;
    return CUMR_OK;
}

cumr_status cumr_torch_route_begin(int device, cumr_torch_pool_id id, void *filter,
                                   cumr_cuda_stream current) {
    torch_route *route = malloc(sizeof *route);
    if (!route) {
        torch_host.drop(filter);
        return CUMR_NO_HOST_MEMORY();
    }
    cumr_torch_allocate_for_all(false); /* what a capture does first is over */
    *route = (torch_route){.filter = filter, .tag = cumr_python_tag()};
    if (torch_check_device(device) == CUMR_OK && is_for_capture(filter, current))
        cumr_capture_watch_stream(&route->watch, device, current);
    cumr_status status = lock(device);
    if (status == CUMR_OK) status = torch_pools_unlock(device, add_route(device, id, route));
    if (status != CUMR_OK) destroy_route(route);
    return status;
}

cumr_status cumr_torch_route_end(int device, cumr_torch_pool_id id) {
    CUMR_TRY(lock(device));
    torch_route *route = take_route(device, id);
    torch_pools_unlock(device, CUMR_OK);
    if (!route) return refuse(id, "is not being allocated to");
    destroy_route(route);
    cumr_torch_poll(device); /* for what was freed in the capture, while its stream surely lives */
    return CUMR_OK;
}

cumr_cuda_stream torch_capturing_stream(int device) {
    pthread_mutex_lock(&torch_pools_of[device].lock);
    const torch_route *route = torch_pools_of[device].routes;
    while (route && !torch_is_capturing(route->watch.handle)) route = route->next;
    cumr_cuda_stream stream = route ? route->watch.handle : NULL;
    pthread_mutex_unlock(&torch_pools_of[device].lock);
    return stream;
}
