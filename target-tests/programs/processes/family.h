// What the programs with several processes share.
#include "../subject.h"
#include <semaphore.h>
#include <spawn.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>

// Runs the statements in a child that then exits with 0, and gives its id.
#define CHILD(...) ({ pid_t child_ = fork(); if (child_ == 0) { __VA_ARGS__; _exit(0); } child_; })

static inline int status_of(pid_t child) {
    int status;
    CHECK(waitpid(child, &status, 0) == child);
    return status;
}

static inline void *shared_page(void) {
    return mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
}

static inline void put(const char *path, const char *text) {
    int file = open(path, O_CREAT | O_TRUNC | O_WRONLY, 0600);
    CHECK(write(file, text, strlen(text)) == (ssize_t)strlen(text) && close(file) == 0);
}

static inline int holds(const char *path, const char *text) {
    char found[64] = "";
    int file = open(path, O_RDONLY);
    return read(file, found, sizeof found - 1) >= 0 && close(file) == 0 && !strcmp(found, text);
}
