/* A program that no loader sees. */
int main(void) {
    return 0;
}
