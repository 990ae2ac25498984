/* Binds to symbol versions that glibc 2.17 has. */
#ifndef SIM_OLD_GLIBC_H
#define SIM_OLD_GLIBC_H

#if defined(__x86_64__)
#define FIRST_GLIBC "GLIBC_2.2.5"
#else
#define FIRST_GLIBC "GLIBC_2.17"
#endif
#define OLDEST(symbol) __asm__(".symver " #symbol "," #symbol "@" FIRST_GLIBC)

OLDEST(dlopen);
OLDEST(dlsym);
OLDEST(dlerror);
OLDEST(pthread_create);
OLDEST(pthread_join);

#endif
