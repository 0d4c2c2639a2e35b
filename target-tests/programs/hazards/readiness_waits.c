/* poll, select and epoll each time out in virtual time and wake for an eventfd. */
#include "../subject.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/select.h>

static int event, epoll;

static int by_poll(int seconds) { return poll(&(struct pollfd){event, POLLIN, 0}, 1, seconds * 1000); }

static int by_epoll(int seconds) { return epoll_wait(epoll, &(struct epoll_event){0}, 1, seconds * 1000); }

static int by_select(int seconds) {
    fd_set readable;
    FD_ZERO(&readable);
    FD_SET(event, &readable);
    int ready = select(event + 1, &readable, NULL, NULL, &(struct timeval){seconds, 0});
    CHECK(ready == !!FD_ISSET(event, &readable));
    return ready;
}

static void notify(void) { CHECK(eventfd_write(event, 1) == 0); }

int main(void) {
    event = eventfd(0, 0);
    epoll = epoll_create1(0);
    CHECK(epoll_ctl(epoll, EPOLL_CTL_ADD, event, &(struct epoll_event){.events = EPOLLIN}) == 0);
    int (*waits[])(int) = {by_poll, by_select, by_epoll};
    for (int i = 0; i < 3; i++) {
        pthread_t thread = start(notify);
        CHECK(waits[i](600) == 1 && eventfd_read(event, &(eventfd_t){0}) == 0);
        join(thread);
        double began = now(CLOCK_MONOTONIC);
        CHECK(waits[i](600) == 0 && now(CLOCK_MONOTONIC) - began >= 599.99);
    }
}
