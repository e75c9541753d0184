/* A preload that makes nsys's agent lose its own race: the second close of the socket that it closes twice comes
   when that number is the CLI's connection. It happens once for each file in ROOT/turns.
   With -DAT_LAUNCH it waits for nsys-launcher to start, and with -DIN_APP for the app to make the file ROOT/due. */
#define _GNU_SOURCE
#include <errno.h>
#include <glob.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define AWAIT(condition) for (int tries = 0; tries < 40000 && !(condition); tries++) usleep(500)

static int wanted;

static int exists(const char *path) { return !access(path, F_OK); }

static int is_socket(int descriptor) {
  struct stat file;
  return !fstat(descriptor, &file) && S_ISSOCK(file.st_mode);
}

__attribute__((constructor)) static void begin(int count, char **words) {
  glob_t turns;
  for (int i = 1; i < count; i++)
    if (!strcmp(words[i], "--start-agent") && !glob(ROOT "/turns/*", 0, NULL, &turns))
      wanted = !rename(turns.gl_pathv[0], ROOT "/armed");
#ifdef AT_LAUNCH
  if (!strcmp(program_invocation_short_name, "nsys-launcher") && !rename(ROOT "/armed", ROOT "/due"))
    AWAIT(!exists(ROOT "/due"));
#endif
}

int close(int descriptor) {
  static __thread int closed_socket = -2;
  if (wanted && descriptor == closed_socket && getsid(0) == gettid()) {
    wanted = 0;
    AWAIT(is_socket(descriptor));
#if defined AT_LAUNCH || defined IN_APP
    AWAIT(exists(ROOT "/due"));
#endif
    syscall(SYS_close, descriptor);
    return unlink(ROOT "/due"), 0;
  }
  closed_socket = is_socket(descriptor) ? descriptor : -2;
  return syscall(SYS_close, descriptor);
}
