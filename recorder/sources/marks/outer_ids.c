#include "recorder/sources/marks/outer_ids.h"

#include <glob.h>

#include "recorder/process/proc.h"

struct id_search {
	struct outer_ids *ids;
	uint32_t namespace;
	struct map listed;
};

/* The ids that follow the label are from our namespace inward. */
static bool note_id(const struct id_search *search, struct map *map, const struct buffer *status,
		    const char *label)
{
	unsigned long outer = strtoul(proc_status_field(status, label), NULL, 10), inner;

	return !outer || !proc_status_last(status, label, &inner) ||
	       map_put(map, search->namespace, inner, outer);
}

static bool note_thread(struct id_search *search, const char *folder)
{
	AUTO(buffer_free) struct buffer status = {};
	struct outer_ids *ids = search->ids;
	uint64_t tid = strtoul(path_base(folder), NULL, 10);

	if (!map_put(&search->listed, search->namespace, tid, 1))
		return false;
	return map_get(&ids->listed, search->namespace, tid) ||
	       !read_file(path_printf("%s/status", folder).text, &status) ||
	       (note_id(search, &ids->pids, &status, "NStgid") &&
		note_id(search, &ids->tids, &status, "NSpid"));
}

static bool visit_folders(struct id_search *search, struct path pattern,
			  bool (*visit)(struct id_search *search, const char *folder))
{
	glob_t found = {};
	bool done = glob(pattern.text, GLOB_NOSORT, NULL, &found) != GLOB_NOSPACE;

	for (size_t i = 0; done && i < found.gl_pathc; i++)
		done = visit(search, found.gl_pathv[i]);
	globfree(&found);
	return done;
}

static bool note_process(struct id_search *search, const char *folder)
{
	struct stat status;

	return stat(path_printf("%s/ns/pid", folder).text, &status) != 0 ||
	       status.st_ino != search->namespace ||
	       visit_folders(search, path_printf("%s/task/[0-9]*", folder), note_thread);
}

static bool search_namespace(struct outer_ids *ids, uint32_t namespace)
{
	struct id_search search = { .ids = ids, .namespace = namespace };
	bool done;

	if (map_get(&ids->searched, namespace, 0))
		return true;
	done = visit_folders(&search, path_printf("/proc/[0-9]*"), note_process);
	map_free(&ids->listed);
	ids->listed = search.listed;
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
