/* What is recorded in place of a command: tasks that are already running, as /proc shows them. */
#pragma once

#include "base/arena.h"
#include "base/error.h"
#include "base/identity.h"
#include "base/io.h"
#include "base/vec.h"

/* All zero, it means the command. */
struct record_target {
	struct indices pids, tids;
	bool is_system;
	struct indices cpus; /* empty for all */
	const char *cgroup;
};

/* Whether it is given by CPUs, and not by tasks. */
static inline bool target_is_wide(const struct record_target *target)
{
	return target->is_system || target->cgroup ||
	       (target->cpus.len && !target->pids.len && !target->tids.len);
}

static inline bool target_is_command(const struct record_target *target)
{
	return !target_is_wide(target) && !target->pids.len && !target->tids.len;
}

void target_free(struct record_target *target);
/* Whether all that it names exists. It warns of what the user may expect in vain. */
bool target_check(const struct record_target *target, const struct listener *listener,
		  struct error *err);
/* Whether it names threads of that process, and not the process. */
bool target_is_part_of(const struct record_target *target, uint32_t pid);
/* A bare name is taken to be below the root of the hierarchy. */
struct path target_cgroup_path(const struct record_target *target);

struct task {
	uint32_t pid, tid;
	bool is_chosen; /* if not, it only shares its memory with a thread that is */
};

struct task_list {
	struct task *at;
	size_t len, cap;
};

static inline void task_list_free(struct task_list *list)
{
	vec_free(list);
}

/* The rest are false when out of memory. This one gives the threads that are alive now. */
bool target_threads(const struct record_target *target, struct task_list *out);
/* Words that stand for it where a command would. A NULL follows them. */
bool target_words(const struct record_target *target, struct arena *arena, struct strings *out);
/* Paths to the very files that the tasks which it names have mapped. */
bool target_files(const struct record_target *target, struct arena *arena, struct strings *out);

struct cpu_times {
	uint64_t user_ns, system_ns;
};

/* False if that cannot be known, as when one of its tasks is gone. */
bool target_cpu_times(const struct record_target *target, struct cpu_times *times);
/* The letter that ps(1) shows, or 0 if the thread is gone. */
char task_state(struct task task);
