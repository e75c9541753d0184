/* A preload that makes nsys's agent lose its own race. The second close of the socket that it closes twice comes
   only once that number is in use again, and once a file matches the pattern in WAIT_FOR, if that is set.
   It happens as often as there are files in the folder named by TURNS. */
#define _GNU_SOURCE
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static int wanted;

__attribute__((constructor)) static void take_turn(int count, char **words) {
  char pattern[4096];
  glob_t turns;
  snprintf(pattern, sizeof pattern, "%s/*", getenv("TURNS"));
  for (int i = 1; i < count; i++)
    if (!strcmp(words[i], "--start-agent") && !glob(pattern, 0, NULL, &turns)) wanted = !unlink(turns.gl_pathv[0]);
}

static int is_socket(int descriptor) {
  struct stat file;
  return !fstat(descriptor, &file) && S_ISSOCK(file.st_mode);
}

static int is_due(void) {
  glob_t found;
  return !getenv("WAIT_FOR") || !glob(getenv("WAIT_FOR"), 0, NULL, &found);
}

int close(int descriptor) {
  static __thread int closed_socket = -2;
  if (wanted && descriptor == closed_socket && getsid(0) == gettid()) {
    wanted = 0;
    for (int tries = 0; tries < 40000 && !(is_socket(descriptor) && is_due()); tries++) usleep(500);
  }
  closed_socket = is_socket(descriptor) ? descriptor : -2;
  return syscall(SYS_close, descriptor);
}
