/*
 * The start-up code of glibc 2.34 asks for a new version of __libc_start_main. Linked with
 * --wrap, this gives it the old one, which serves a program that has no constructors.
 */
#include "old_glibc.h"

typedef int start_function(void *main, int argc, char **argv, void *init, void *fini,
                           void *loader_fini, void *stack_end);

start_function old_start_main;
__asm__(".symver old_start_main,__libc_start_main@" FIRST_GLIBC);

start_function wrapped_start_main __asm__("__wrap___libc_start_main");

int wrapped_start_main(void *main, int argc, char **argv, void *init, void *fini, void *loader_fini,
                       void *stack_end)
{
    return old_start_main(main, argc, argv, init, fini, loader_fini, stack_end);
}
