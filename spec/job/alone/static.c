/* A program that no loader sees. It is never run. */
_Noreturn void _start(void);
void _start(void) {
    __builtin_trap();
}
