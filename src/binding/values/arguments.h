/* Reading arguments and tables of options. A bad one raises an error that names it. */
#pragma once

#include "binding/state/errors.h"

/* arguments.c */
const char *cumr_lua_check_text(lua_State *L, int index, const char *name); /* with no zero byte */
const char *cumr_lua_optional_text(lua_State *L, int index, const char *name); /* or NULL */
size_t cumr_lua_check_count(lua_State *L, int index, const char *name); /* a whole number >= 0 */
size_t cumr_lua_check_size(lua_State *L, int index, const char *name);  /* or text with a unit */
int cumr_lua_check_numa_id(lua_State *L, int index);

/* Returns its length. */
size_t cumr_lua_check_list(lua_State *L, int index, const char *name, size_t longest);

/* A limit as a script writes it: a size, a share of the device such as "25%", or nil for none. */
typedef struct {
    bool is_share;
    double share;
    size_t bytes; /* or CUMR_NO_LIMIT */
} cumr_lua_limit;

cumr_lua_limit cumr_lua_check_limit(lua_State *L, int index, const char *name);

/* options.c */
_Noreturn void cumr_lua_refuse_key(lua_State *L, int key, const char *noun,
                                   const char *const *known);

/* Returns whether a table was given. It may have only the keys in known, which ends in NULL or is
 * NULL. The functions after this take a missing table for an empty one. */
bool cumr_lua_check_options(lua_State *L, int index, const char *const *known);

/* The first pushes an option or nil. The first two return whether it is there. */
bool cumr_lua_push_option(lua_State *L, int index, const char *name);
bool cumr_lua_size_option(lua_State *L, int index, const char *name, size_t *size);
bool cumr_lua_flag_option(lua_State *L, int index, const char *name);

/* The place of a value's or an option's text among some names, from 1; 0 if it is not there. */
unsigned cumr_lua_place_among(lua_State *L, int index, const char *const *names);
unsigned cumr_lua_choice_option(lua_State *L, int index, const char *name,
                                const char *const *choices);

/* Checks the options, which are the last argument, and pushes each known one or nil after them. */
void cumr_lua_push_options(lua_State *L, int index, const char *const *known);
