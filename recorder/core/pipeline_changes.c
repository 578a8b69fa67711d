/* Mappings and changes to tasks, which are written at once and take effect at their time. */
#include "recorder/core/pipeline_state.h"
#include "recorder/process/target.h"

static bool write_change(struct pipeline *pipeline, const struct record *record, struct error *err)
{
	return pipeline->is_full || (writer_record(pipeline->writer, record, err) &&
				     pipeline_check_limit(pipeline, err));
}

bool pipeline_apply_changes(struct pipeline *pipeline, uint64_t time, struct error *err)
{
	while (pipeline->applied < pipeline->changes.len &&
	       pipeline->changes.at[pipeline->applied].time <= time)
		if (!tasks_apply(&pipeline->tasks, &pipeline->changes.at[pipeline->applied++]))
			return fail_memory(err);
	return true;
}

static bool queue_change(struct pipeline *pipeline, const struct change *change, struct error *err)
{
	size_t at = pipeline->changes.len;

	if (!vec_push(&pipeline->changes, *change))
		return fail_memory(err);
	for (; at > pipeline->applied && pipeline->changes.at[at - 1].time > change->time; at--)
		pipeline->changes.at[at] = pipeline->changes.at[at - 1];
	pipeline->changes.at[at] = *change;
	return true;
}

bool pipeline_map(struct pipeline *pipeline, const struct mapping *mapping, struct error *err)
{
	size_t known = pipeline->objects.all.len;
	struct object *object = objects_identify(&pipeline->objects, mapping, err);
	struct change change = {
		.time = mapping->time,
		.kind = CHANGE_MAP,
		.pid = mapping->pid,
		.tid = mapping->tid,
		.region = { .range = mapping->range, .offset = mapping->offset, .object = object }
	};
	struct record record = { .type = RECORD_MMAP3, .time = mapping->time };

	if (!object)
		return false;
	if (pipeline->objects.all.len > known)
		pipeline->new_object_at = mapping->time;
	record.mmap3 = (struct mmap3_record){
		.pid = mapping->pid,
		.tid = mapping->tid,
		.start = mapping->range.start,
		.length = mapping->range.end - mapping->range.start,
		.offset = mapping->offset,
		.protection = mapping->protection,
		.object = object->record.id,
		.filename = mapping->name,
		.mtime_ns = object->record.identity.mtime_ns,
		.cookies.build_id = object->record.identity.cookies.build_id,
	};
	return queue_change(pipeline, &change, err) && write_change(pipeline, &record, err);
}

bool pipeline_change(struct pipeline *pipeline, const struct change *change, struct error *err)
{
	static const enum record_type types[CHANGE_UNKNOWN + 1] = {
		[CHANGE_FORK] = RECORD_FORK,
		[CHANGE_COMM] = RECORD_COMM,
		[CHANGE_EXEC] = RECORD_COMM,
		[CHANGE_EXIT] = RECORD_EXIT,
	};
	struct record record = { .type = types[change->kind],
				 .time = change->time,
				 .task = { .pid = change->pid,
					   .tid = change->tid,
					   .parent_pid = change->parent_pid,
					   .parent_tid = change->parent_tid,
					   .comm = change->comm,
					   .exec = change->kind == CHANGE_EXEC } };
	struct change queued = *change;

	if (change->kind == CHANGE_EXIT)
		queued.time = MAX(change->time, change->until);
	return queue_change(pipeline, &queued, err) &&
	       (!record.type || write_change(pipeline, &record, err));
}

struct rescan {
	struct pipeline *pipeline;
	uint32_t pid;
	struct error *err;
};

static bool map_again(void *context, const struct mapping *mapping)
{
	const struct rescan *rescan = context;
	struct mapping found = *mapping;

	found.pid = rescan->pid;
	if (ends_with(found.name, " (deleted)"))
		found.build_id = task_build_id(found.tid, found.range.start);
	return pipeline_map(rescan->pipeline, &found, rescan->err);
}

/*
 * What /proc shows holds from now on. Samples until then get unknown frames, not wrong ones. It is
 * asked of the thread, since the first thread of the process may have ended.
 */
struct thread *pipeline_find_thread(struct pipeline *pipeline, uint32_t pid, uint32_t tid,
				    struct error *err)
{
	struct thread *thread = tasks_thread(&pipeline->tasks, pid, tid);

	if (!thread) {
		error_set(err, "out of memory");
	} else if (thread->process->needs_rescan) {
		if (!mappings_each(
			    tid, map_again,
			    &(struct rescan){ .pipeline = pipeline, .pid = pid, .err = err }))
			return NULL;
		thread->process->needs_rescan = false;
		thread->process->rescanned_at = monotonic_ns();
	}
	return thread;
}

bool pipeline_adopt(struct pipeline *pipeline, uint32_t pid, uint32_t tid, struct error *err)
{
	return pipeline_find_thread(pipeline, pid, tid, err);
}
