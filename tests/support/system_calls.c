/* Preloaded into a daemon to slow or fill its disk, and to list where it connects. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <dlfcn.h>
#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define REAL(name) ((__typeof__(&name))dlsym(RTLD_NEXT, #name))

static void wait_for_disk(void) {
    const char *milliseconds = getenv("SYNC_MILLISECONDS");
    if (milliseconds) usleep(1000 * atoi(milliseconds));
}

int fsync(int file) { wait_for_disk(); return REAL(fsync)(file); }

int fdatasync(int file) { wait_for_disk(); return REAL(fdatasync)(file); }

static int disk_is_full(void) {
    const char *flag = getenv("DISK_FULL_WHILE_EXISTS");
    if (!flag || access(flag, F_OK) != 0) return 0;
    errno = ENOSPC;
    return 1;
}

/* SQLite writes through one of these two, and the daemon's log through neither. */
ssize_t pwrite(int file, const void *data, size_t size, off_t offset) {
    return disk_is_full() ? -1 : REAL(pwrite)(file, data, size, offset);
}

ssize_t pwrite64(int file, const void *data, size_t size, off64_t offset) {
    return disk_is_full() ? -1 : REAL(pwrite64)(file, data, size, offset);
}

static void list(const char *host, int port) {
    const char *path = getenv("LIST_CONNECTIONS_IN");
    FILE *file = path ? fopen(path, "a") : NULL;
    if (!file) return;
    fprintf(file, "%s %d\n", host, port);
    fclose(file);
}

int connect(int channel, const struct sockaddr *address, socklen_t length) {
    char host[NI_MAXHOST], port[NI_MAXSERV];
    int internet = address->sa_family == AF_INET || address->sa_family == AF_INET6;
    if (internet && !getnameinfo(address, length, host, sizeof host, port, sizeof port, NI_NUMERICHOST | NI_NUMERICSERV))
        list(host, atoi(port));
    return REAL(connect)(channel, address, length);
}

int getaddrinfo(const char *host, const char *port, const struct addrinfo *hints, struct addrinfo **found) {
    if (host) list(host, port ? atoi(port) : 0);
    return REAL(getaddrinfo)(host, port, hints, found);
}
