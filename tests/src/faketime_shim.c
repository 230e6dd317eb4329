/* Loaded ahead of libfaketime, to keep it out of PostgreSQL's signal handlers, and out of /dev/shm. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <semaphore.h>
#include <signal.h>
#include <stddef.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

extern int __select(int, fd_set *, fd_set *, fd_set *, struct timeval *);

/*
 * libfaketime stops faking during select(), and PostgreSQL 15 forks workers from a handler that
 * runs inside that call, so they would keep the real clock.
 */
int select(int count, fd_set *read, fd_set *write, fd_set *except, struct timeval *timeout)
{
    return __select(count, read, write, except, timeout);
}

/*
 * libfaketime opens a file on each call, and so calls malloc. From the SIGALRM handler that
 * corrupts the heap, so there the last offset is used instead.
 */
int gettimeofday(struct timeval *restrict now, void *restrict zone)
{
    static int (*fake)(struct timeval *, void *);
    static struct timeval offset;
    struct timeval real;
    sigset_t blocked;

    syscall(SYS_gettimeofday, &real, NULL);
    sigprocmask(SIG_BLOCK, NULL, &blocked);
    if (fake != NULL && sigismember(&blocked, SIGALRM)) {
        timeradd(&real, &offset, now);
        return 0;
    }
    if (fake == NULL)
        fake = (int (*)(struct timeval *, void *)) dlsym(RTLD_NEXT, "gettimeofday");
    fake(now, zone);
    timersub(now, &real, &offset);
    return 0;
}

/*
 * libfaketime names a semaphore and a segment after its process, and a killed one leaves them for
 * the next with that ID to trip over. It needs neither, and PostgreSQL's semaphores have no names.
 */
sem_t *sem_open(const char *name, int flags, ...)
{
    (void) name;
    (void) flags;
    errno = ENOSYS;
    return SEM_FAILED;
}
