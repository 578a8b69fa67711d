/* Why a process cannot be traced. The kernel gives EPERM for nearly every cause. */
#pragma once

#include <sys/types.h>

#include "base/error.h"

/* The cause and its remedy, as a clause. `refusal` is an errno. */
struct error ptrace_explain(pid_t pid, int refusal);
