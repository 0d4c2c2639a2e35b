/* Ways of using files, each after a race. The first argument names one. */
#include "../subject.h"

#include <linux/openat2.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <sys/mman.h>
#include <sys/stat.h>

static atomic_int count;

static void add(void) { count++; }

static void add_badly(void) { count = count + 1; }

static void put(const char *path, int flags, const char *text) {
    int file = open(path, O_WRONLY | O_CREAT | flags, 0644);
    CHECK(write(file, text, strlen(text)) == (long)strlen(text) && close(file) == 0);
}

static long size_of(const char *path) {
    struct stat status;
    CHECK(stat(path, &status) == 0);
    return status.st_size;
}

static struct sockaddr_un address = {AF_UNIX, "new/socket"};

static void speak(void) {
    int client = socket(AF_UNIX, SOCK_STREAM, 0);
    struct sockaddr_un peer;
    socklen_t size = sizeof peer;
    CHECK(connect(client, (void *)&address, sizeof address) == 0);
    CHECK(getpeername(client, (void *)&peer, &size) == 0 && !strcmp(peer.sun_path, address.sun_path));
    put("new/fifo", 0, "x");
}

static void hear(void) {
    char byte;
    CHECK(read(open("new/fifo", O_RDONLY), &byte, 1) == 1);
}

static int open_beneath(int folder, const char *path) {
    struct open_how how = {O_WRONLY | O_CREAT, 0644, RESOLVE_BENEATH};
    return syscall(SYS_openat2, folder, path, &how, sizeof how);
}

/* The ways to a file that are not a plain path. */
static void take_side_doors(int early) {
    char path[4096], text[4096] = "";
    CHECK(mkdir("new", 0755) == 0 && mkfifo("new/fifo", 0600) == 0);
    int server = socket(AF_UNIX, SOCK_STREAM, 0), folder = open("new", O_PATH);
    CHECK(bind(server, (void *)&address, sizeof address) == 0 && listen(server, 1) == 0);
    race(speak, hear);
    CHECK(open_beneath(folder, "../escaped") == -1 && errno == EXDEV && open_beneath(folder, "inside") >= 0);
    sprintf(path, "/dev/fd/%d", open("new", O_TMPFILE | O_WRONLY, 0600));
    CHECK(linkat(AT_FDCWD, path, folder, "named", AT_SYMLINK_FOLLOW) == 0);
    sprintf(path, "/proc/%d/fd/%d", getpid(), early);
    CHECK(size_of("data") == 4);
    put(path, O_TRUNC, "longer\n");
    CHECK(rename("data", "new/data") == 0 && readlink(path, text, sizeof text) > 0 && strstr(text, "/new/data"));
    sprintf(path, "%s/alias", getenv("TMPDIR") ?: "new");
    CHECK(link("other", path) == 0 && size_of("other") == 4);
    put(path, O_TRUNC, "longer\n");
    CHECK(size_of("other") == 7 && unlink(path) == 0);
}

static void make_and_remove(int files) {
    char name[32];
    for (int index = 0; index < 2 * files; index++) {
        sprintf(name, "file-%d", index % files);
        CHECK(index < files ? close(creat(name, 0644)) == 0 : unlink(name) == 0);
    }
}

int main(int argc, char **argv) {
    char text[64] = "";
    int early = open("data", O_RDONLY), twin = dup(early);
    const char *mapped = mmap(NULL, 4, PROT_READ, MAP_SHARED, early, 0);
    if (!strcmp(argv[1], "many-in-set-up")) {
        make_and_remove(atoi(argv[2]));
        race(add, add);
        return 0;
    }
    race(strcmp(argv[1], "result") ? add : add_badly, add);
    if (!strcmp(argv[1], "log")) {
        put("log", O_APPEND, "ran\n");
        CHECK(size_of("log") == 8);
    } else if (!strcmp(argv[1], "journal")) {
        CHECK(read(open("log", O_RDONLY), text, sizeof text) == 4);
        put("log", O_APPEND, "ran\n");
    } else if (!strcmp(argv[1], "result")) {
        put("result", O_EXCL, count == 2 ? "right" : "wrong");
        CHECK(count == 2);
    } else if (!strcmp(argv[1], "early-reader")) {
        CHECK(mapped[0] == 'o' && read(early, text, 1) == 1);
        put("data", 0, "new");
        CHECK(mapped[0] == 'n' && read(twin, text, 1) == 1 && read(early, text + 1, 1) == 1);
        CHECK(!strcmp(text, "ew"));
    } else if (!strcmp(argv[1], "one-byte")) {
        int file = open("data", O_RDWR);
        CHECK(pread(file, text, 1, 5000000) == 1 && text[0] != '!' && pwrite(file, "!", 1, 5000000) == 1);
    } else if (!strcmp(argv[1], "many")) {
        make_and_remove(atoi(argv[2]));
    } else if (!strcmp(argv[1], "side-doors")) {
        take_side_doors(early);
    } else if (!strcmp(argv[1], "freed")) {
        volatile char *block = malloc(1);
        free((char *)block);
        put("data", O_TRUNC, "");
        text[0] = *block;
        put("data", 0, "new\n");
    } else if (!strcmp(argv[1], "chroot")) {
        put("new", O_EXCL, "text");
        CHECK(chroot(".") == 0);
    } else if (!strcmp(argv[1], "stop-appending")) {
        int file = open("log", O_WRONLY | O_APPEND);
        CHECK(fcntl(file, F_SETFL, 0) == 0 && write(file, "new", 3) == 3);
    } else if (!strcmp(argv[1], "slow-move")) {
        /* It tells the test through one FIFO that it has begun, and hears through another. */
        put("moved", O_EXCL, "old\n");
        CHECK(unlink("data") == 0);
        put("begun", 0, "x");
        CHECK(read(open("go-on", O_RDWR), text, 1) == 1);
    } else {
        /* Every byte of the user's is in some file at every moment of a native run. */
        CHECK(!strcmp(argv[1], "reorganise") && read(early, text, sizeof text) == 4);
        put("copy", O_EXCL, text);
        CHECK(unlink("data") == 0 && rename("log.1", "log.2") == 0 && rename("log", "log.1") == 0);
        put("log", O_EXCL, "fresh\n");
        CHECK(mkdir("archive", 0755) == 0 && rename("folder", "archive/folder") == 0);
        put("edited", O_TRUNC, "edited\nand more\n");
    }
}
