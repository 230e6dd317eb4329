/* Some builds of PostgreSQL 18 include this header, which current glibc lacks. */
#include <locale.h>
