/* The subcommand replay, of cumr and of cumr-lua. */
#pragma once

/* Takes the words from "replay" on, which end with NULL, and the back end if one was named before
 * it. No back end may be loaded yet. Returns the exit code. */
int replay_main(const char *program, char **words, const char *backend);
