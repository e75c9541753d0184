/* Runs under seccomp. With -DREFUSE=SYS_a -DALSO=SYS_b it starts its arguments with those two calls answered by EPERM.
   Otherwise it is a tool that, under osrt tracing alone, makes a call for which its thread is killed. */
#define _GNU_SOURCE
#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#ifdef REFUSE
#define ACTION (SECCOMP_RET_ERRNO | EPERM)
#else
#define REFUSE SYS_getppid
#define ALSO SYS_getppid
#define ACTION SECCOMP_RET_KILL_THREAD
#define TOOL
#endif

int main(int count, char **words) {
  struct sock_filter filter[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, REFUSE, 2, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, ALSO, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
      BPF_STMT(BPF_RET | BPF_K, ACTION),
  };
  struct sock_fprog program = {5, filter};
  if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) || prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program)) return 1;
#ifdef TOOL
  return getenv("QUADD_OS_RUNTIME_CONFIG") && syscall(SYS_getppid);
#else
  return count > 1 ? execvp(words[1], words + 1) : 2;
#endif
}
