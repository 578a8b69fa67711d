#include "recorder/sources/marks/outer_ids.h"

#include "recorder/process/proc.h"

/* The ids that follow the label are from our namespace inward. */
static bool note_id(struct map *map, uint32_t namespace, const struct buffer *status,
		    const char *label)
{
	unsigned long outer = strtoul(proc_status_field(status, label), NULL, 10), inner;

	return !outer || !proc_status_last(status, label, &inner) ||
	       map_put(map, namespace, inner, outer);
}

/* Adds its threads to `listed`. */
static bool note_process(struct outer_ids *ids, uint32_t namespace, uint32_t pid,
			 struct map *listed)
{
	AUTO_VEC struct indices tids = {};
	struct stat link;

	if (stat(path_printf("/proc/%u/ns/pid", pid).text, &link) != 0 || link.st_ino != namespace)
		return true;
	if (!proc_list(path_printf("/proc/%u/task", pid), &tids))
		return false;
	vec_each (tid, &tids) {
		AUTO(buffer_free) struct buffer status = {};

		if (!map_get(&ids->listed, namespace, *tid))
			status = proc_status((pid_t)*tid);
		if (!map_put(listed, namespace, *tid, 1) ||
		    !note_id(&ids->pids, namespace, &status, "NStgid") ||
		    !note_id(&ids->tids, namespace, &status, "NSpid"))
			return false;
	}
	return true;
}

static bool search_namespace(struct outer_ids *ids, uint32_t namespace)
{
	AUTO_VEC struct indices pids = {};
	struct map listed = {};
	bool done;

	if (map_get(&ids->searched, namespace, 0))
		return true;
	done = proc_list(path_printf("/proc"), &pids);
	vec_each (pid, &pids)
		done = done && note_process(ids, namespace, *pid, &listed);
	map_free(&ids->listed);
	ids->listed = listed;
	return done && map_put(&ids->searched, namespace, 0, 1);
}

static struct task look_up(const struct outer_ids *ids, const struct mark_block *block)
{
	struct task task = { .pid = map_get(&ids->pids, block->pid_namespace, block->pid),
			     .tid = map_get(&ids->tids, block->pid_namespace, block->tid) };

	return task.pid && task.tid ? task : (struct task){};
}

void outer_ids_start_round(struct outer_ids *ids)
{
	map_free(&ids->searched);
}

/* Once a thread has ended, its ids and even the number of its namespace may go to another. */
bool outer_ids_find(struct outer_ids *ids, const struct mark_block *block, struct task *task)
{
	*task = look_up(ids, block);
	if (task->tid && task_state(*task))
		return true;
	if (!search_namespace(ids, block->pid_namespace))
		return false;
	*task = look_up(ids, block);
	return true;
}

void outer_ids_free(struct outer_ids *ids)
{
	map_free(&ids->pids);
	map_free(&ids->tids);
	map_free(&ids->listed);
	map_free(&ids->searched);
}
