#include "recorder/process/target.h"

#include <dirent.h>
#include <linux/magic.h>
#include <sys/mman.h>
#include <sys/vfs.h>

#include "recorder/process/mapped_file.h"
#include "recorder/process/proc.h"

void target_free(struct record_target *target)
{
	vec_free(&target->pids);
	vec_free(&target->tids);
	vec_free(&target->cpus);
}

bool target_is_part_of(const struct record_target *target, uint32_t pid)
{
	vec_each (tid, &target->tids)
		if (proc_process_of(*tid) == pid)
			return !indices_have(&target->pids, pid);
	return false;
}

char task_state(struct task task)
{
	AUTO(buffer_free) struct buffer text = {};
	char state = *proc_stat(task.pid, task.tid, STAT_STATE, &text);

	if (state == 'Z' || state == 'X')
		state = 0;
	return state;
}

static bool list_cgroup(const char *path, struct indices *out)
{
	DIR *folder = opendir(path);
	bool done = proc_read_ids(path_printf("%s/cgroup.procs", path), out);

	if (!folder)
		return done;
	for (struct dirent *entry; done && (entry = readdir(folder));)
		if (entry->d_type == DT_DIR && !streq(entry->d_name, ".") &&
		    !streq(entry->d_name, ".."))
			done = list_cgroup(path_printf("%s/%s", path, entry->d_name).text, out);
	closedir(folder);
	return done;
}

static bool is_cgroup(const char *path)
{
	struct statfs system;

	return statfs(path, &system) == 0 &&
	       (system.f_type == CGROUP2_SUPER_MAGIC || system.f_type == CGROUP_SUPER_MAGIC);
}

struct path target_cgroup_path(const struct record_target *target)
{
	static const char *const roots[] = { "", "/sys/fs/cgroup/perf_event/",
					     "/sys/fs/cgroup/unified/", "/sys/fs/cgroup/" };

	for (size_t i = 0; i < ARRAY_SIZE(roots); i++) {
		struct path path = path_printf("%s%s", roots[i], target->cgroup);

		if (is_cgroup(path.text))
			return path;
	}
	return (struct path){ .text = "" };
}

static bool list_processes(const struct record_target *target, struct indices *out)
{
	if (target->cgroup)
		return list_cgroup(target_cgroup_path(target).text, out);
	if (target_is_wide(target))
		return proc_list(path_printf("/proc"), out);
	vec_each (pid, &target->pids)
		if (!indices_have(out, *pid) && !vec_push(out, *pid))
			return false;
	vec_each (tid, &target->tids) {
		uint32_t pid = proc_process_of(*tid);

		if (pid && !indices_have(out, pid) && !vec_push(out, pid))
			return false;
	}
	return true;
}

bool target_threads(const struct record_target *target, struct task_list *out)
{
	AUTO_VEC struct indices pids = {};
	AUTO_VEC struct indices tids = {};

	out->len = 0;
	if (!list_processes(target, &pids))
		return false;
	vec_each (pid, &pids) {
		bool is_whole = target_is_wide(target) || indices_have(&target->pids, *pid);

		tids.len = 0;
		if (!proc_list(path_printf("/proc/%u/task", *pid), &tids))
			return false;
		vec_each (tid, &tids) {
			struct task task = { .pid = *pid,
					     .tid = *tid,
					     .is_chosen = is_whole ||
							  indices_have(&target->tids, *tid) };

			/* Only the first thread of a process stays listed after its end. */
			if ((*tid != *pid || task_state(task)) && !vec_push(out, task))
				return false;
		}
	}
	return true;
}

static void tell_children(const struct record_target *target, uint32_t pid,
			  const struct listener *listener)
{
	AUTO_VEC struct indices children = {};
	AUTO_VEC struct indices tids = {};
	AUTO(buffer_free) struct buffer others = {};

	proc_list(path_printf("/proc/%u/task", pid), &tids);
	vec_each (tid, &tids)
		proc_children(pid, *tid, &children);
	vec_each (child, &children)
		if (!indices_have(&target->pids, *child) && *child != (uint32_t)getpid())
			buffer_printf(&others, ",%u", *child);
	if (others.len)
		tell_note(listener,
			  "the children that %u has already are not recorded; for those, add -p %s",
			  pid, buffer_text(&others) + 1);
}

bool target_check(const struct record_target *target, const struct listener *listener,
		  struct error *err)
{
	if (target->cgroup && !target_cgroup_path(target).text[0])
		return fail(err, "there is no cgroup %s, here or under /sys/fs/cgroup",
			    target->cgroup);
	vec_each (tid, &target->tids)
		if (!proc_process_of(*tid))
			return fail(err, "there is no thread %u", *tid);
	vec_each (pid, &target->pids) {
		uint32_t process = proc_process_of(*pid);

		if (!process)
			return fail(err, "there is no process %u", *pid);
		if (process != *pid)
			return fail(err, "%u is a thread of the process %u; use -t %u or -p %u",
				    *pid, process, *pid, process);
		tell_children(target, *pid, listener);
	}
	return true;
}

static bool add_word(const char *word, struct arena *arena, struct strings *out)
{
	const char *kept = arena_string(arena, word);

	return kept && vec_push(out, kept);
}

static bool add_ids(const char *option, const struct indices *ids, struct arena *arena,
		    struct strings *out)
{
	AUTO(buffer_free) struct buffer list = {};

	vec_each (id, ids)
		buffer_printf(&list, "%s%u", list.len ? "," : "", *id);
	return !ids->len || (vec_push(out, option) && add_word(buffer_text(&list), arena, out));
}

/* Its arguments would often be secrets, which the user has not typed and may not know of. */
static bool add_name(uint32_t tid, struct arena *arena, struct strings *out)
{
	AUTO(buffer_free) struct buffer comm = {};

	read_file(path_printf("/proc/%u/comm", tid).text, &comm);
	return !comm.len ||
	       add_word(path_printf("%.*s", (int)comm.len - 1, buffer_text(&comm)).text, arena,
			out);
}

bool target_words(const struct record_target *target, struct arena *arena, struct strings *out)
{
	const struct indices *named = target->pids.len ? &target->pids : &target->tids;

	return (!named->len || add_name(*named->at, arena, out)) &&
	       add_ids("-p", &target->pids, arena, out) &&
	       add_ids("-t", &target->tids, arena, out) &&
	       (!target->is_system || vec_push(out, "-a")) &&
	       add_ids("-C", &target->cpus, arena, out) &&
	       (!target->cgroup || (vec_push(out, "--cgroup") && vec_push(out, target->cgroup))) &&
	       vec_push(out, NULL);
}

struct file_list {
	struct arena *arena;
	struct strings *paths;
};

static bool add_file(void *context, const struct mapping *mapping)
{
	const struct file_list *list = context;
	const struct path paths[] = {
		path_printf("%s", mapping->name),
		path_printf("/proc/%u/root%s", mapping->pid, mapping->name),
		proc_map_file(mapping->pid, mapping->range),
	};

	for (size_t i = 0; mapping->inode && i < ARRAY_SIZE(paths); i++)
		if (mapping_is_at(mapping, paths[i]))
			return add_word(paths[i].text, list->arena, list->paths);
	return true;
}

bool target_files(const struct record_target *target, struct arena *arena, struct strings *out)
{
	AUTO(task_list_free) struct task_list threads = {};
	uint32_t pid = 0;

	if (!target_is_wide(target) && !target_threads(target, &threads))
		return false;
	/* The first thread of a process may have ended, and then shows no mappings. */
	vec_each (task, &threads) {
		if (task->pid != pid &&
		    !proc_each_mapping(task->tid, task->tid, PROT_EXEC, add_file,
				       &(struct file_list){ .arena = arena, .paths = out }))
			return false;
		pid = task->pid;
	}
	return true;
}

/* Children that it has waited for are left out, as some may be older than the recording. */
static bool add_times(uint32_t pid, uint32_t tid, struct cpu_times *times)
{
	AUTO(buffer_free) struct buffer text = {};
	uint64_t tick = NS_PER_SECOND / sysconf(_SC_CLK_TCK);
	char *at = (char *)proc_stat(pid, tid, STAT_USER_TIME, &text);

	if (!*at)
		return false;
	times->user_ns += strtoull(at, &at, 10) * tick;
	times->system_ns += strtoull(at, &at, 10) * tick;
	return true;
}

bool target_cpu_times(const struct record_target *target, struct cpu_times *times)
{
	*times = (struct cpu_times){};
	if (target_is_wide(target) || target->cpus.len)
		return false;
	vec_each (pid, &target->pids)
		if (!add_times(*pid, 0, times))
			return false;
	vec_each (tid, &target->tids)
		if (!indices_have(&target->pids, proc_process_of(*tid)) &&
		    !add_times(*tid, *tid, times))
			return false;
	return true;
}
