/* What a 32-bit program loads in place of the limiter. It is built without any C library. */

/* Without this, gcc's ASan exits when it finds a library loaded ahead of its own. */
const char *__asan_default_options(void)
{
    return "verify_asan_link_order=0";
}
