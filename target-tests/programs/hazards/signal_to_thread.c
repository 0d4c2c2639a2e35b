/* pthread_kill runs the handler on its target and interrupts that thread's read. */
#include "../subject.h"

static _Thread_local int is_target;
static atomic_int handled, finished;
static int ends[2];

static void handle(int signal) { handled = is_target ? signal : -1; }

static void target(void) {
    is_target = 1;
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
    CHECK(read(ends[0], &(char){0}, 1) == -1 && errno == EINTR);
    finished = 1;
}

int main(void) {
    CHECK(pipe(ends) == 0);
    sigaction(SIGUSR1, &(struct sigaction){.sa_handler = handle}, NULL);
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, NULL);
    pthread_t thread = start(target);
    for (; !finished; usleep(1000)) pthread_kill(thread, SIGUSR1);
    join(thread);
    CHECK(handled == SIGUSR1);
}
