#include "recorder/process/outer_ids.h"

#include "recorder/process/proc.h"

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
		unsigned long inner;

		if (!map_get(&ids->listed, namespace, *tid))
			status = proc_status((pid_t)*tid);
		if (!map_put(listed, namespace, *tid, 1) ||
		    (proc_status_last(&status, "NSpid", &inner) &&
		     (!map_put(&ids->pids, namespace, inner, pid) ||
		      !map_put(&ids->tids, namespace, inner, *tid))))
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

struct task outer_ids_recall(const struct outer_ids *ids, uint32_t namespace, uint32_t inner)
{
	return (struct task){ .pid = map_get(&ids->pids, namespace, inner),
			      .tid = map_get(&ids->tids, namespace, inner) };
}

void outer_ids_start_round(struct outer_ids *ids)
{
	map_free(&ids->searched);
}

/* Once a thread has ended, its ids and even the number of its namespace may go to another. */
bool outer_ids_find(struct outer_ids *ids, uint32_t namespace, uint32_t inner, struct task *task)
{
	*task = outer_ids_recall(ids, namespace, inner);
	if (task->tid && task_state(*task))
		return true;
	if (!search_namespace(ids, namespace))
		return false;
	*task = outer_ids_recall(ids, namespace, inner);
	return true;
}

void outer_ids_free(struct outer_ids *ids)
{
	map_free(&ids->pids);
	map_free(&ids->tids);
	map_free(&ids->listed);
	map_free(&ids->searched);
}
