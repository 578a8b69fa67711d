/* Samples, stretches and marks, and the triggers that decide which of them are recorded. */
#include "recorder/core/pipeline_state.h"

/* `sample` has the stack already. */
static bool put_sample(struct pipeline *pipeline, const struct capture *capture,
		       const struct thread *thread, struct sample sample, struct error *err)
{
	struct thread_record who = { .pid = capture->pid,
				     .tid = capture->tid,
				     .comm = thread->comm,
				     .run = pipeline->run.run };

	sample.time = capture->time;
	sample.weight = capture->weight;
	sample.event = capture->event;
	sample.cpu = capture->cpu;
	sample.thread = &who;
	if (capture->event == pipeline->tally.clock.event)
		pipeline->tally.clock.sampled_ns += capture->weight;
	pipeline->tally.cut += sample.end >= STACK_FIRST_CUT;
	return writer_sample(pipeline->writer, &sample, err) && pipeline_check_limit(pipeline, err);
}

static struct thread *unwind(struct pipeline *pipeline, const struct capture *capture,
			     struct sample *sample, struct error *err)
{
	struct thread *thread =
		pipeline_apply_changes(pipeline, capture->time, err) ?
			pipeline_find_thread(pipeline, capture->pid, capture->tid, err) :
			NULL;

	return thread && stack_build(&pipeline->stacks, capture, thread->process, sample, err) ?
		       thread :
		       NULL;
}

static bool write_sample(struct pipeline *pipeline, const struct capture *capture,
			 struct error *err)
{
	struct sample sample = {};
	const struct thread *thread;

	if (pipeline->is_full)
		return true;
	thread = unwind(pipeline, capture, &sample, err);
	return thread && put_sample(pipeline, capture, thread, sample, err);
}

static void switch_at(struct pipeline *pipeline, uint64_t time, bool is_on)
{
	time = MAX(time, pipeline->switched_at);
	if (pipeline->is_off)
		pipeline->off_ns += time - pipeline->switched_at;
	pipeline->switched_at = time;
	pipeline->is_off = !is_on;
}

static bool write_mark(struct pipeline *pipeline, uint64_t time, const struct held_mark *mark,
		       struct error *err)
{
	struct mark_batch *batch =
		pipeline_begin_marks(pipeline, sizeof(struct mark_head) + mark->body.left, err);
	struct record loss = { .type = RECORD_LOSS,
			       .time = time,
			       .loss = { .kind = LOSS_MARKER_MEMORY, .count = 1 } };
	bool is_sound = batch && batch_put(batch, mark->event, mark->types, time, mark->body);

	if (!batch || !pipeline_end_marks(pipeline, &mark->thread, err))
		return false;
	pipeline->tally.lost += !is_sound;
	return is_sound || writer_record(pipeline->writer, &loss, err);
}

static bool follow_cue(struct pipeline *pipeline, const struct cue *cue, struct error *err)
{
	bool is_kept = !cue->needs_on || !pipeline->is_off;

	if (cue->mark && cue->mark->span && !cues_follow_span(&pipeline->cues, cue->mark, &is_kept))
		return fail_memory(err);
	if (!is_kept)
		return true;
	if (cue->capture)
		return write_sample(pipeline, cue->capture, err);
	if (cue->mark)
		return write_mark(pipeline, cue->time, cue->mark, err);
	switch_at(pipeline, cue->time, cue->is_on);
	return true;
}

bool pipeline_catch_up(struct pipeline *pipeline, uint64_t time, struct error *err)
{
	for (struct cue cue; cues_take(&pipeline->cues, time, &cue);) {
		bool done = follow_cue(pipeline, &cue, err);

		free(cue.capture);
		free(cue.mark);
		if (!done)
			return false;
	}
	return pipeline_apply_changes(pipeline, time, err);
}

static bool tally_and_write(struct pipeline *pipeline, const struct capture *capture,
			    uint64_t *count, struct error *err)
{
	if (!pipeline_catch_up(pipeline, capture->time, err))
		return false;
	*count += !pipeline->is_off && !pipeline->is_full;
	return pipeline->is_off || write_sample(pipeline, capture, err);
}

bool pipeline_sample(struct pipeline *pipeline, const struct capture *capture, struct error *err)
{
	return tally_and_write(pipeline, capture, &pipeline->tally.samples, err);
}

bool pipeline_wait(struct pipeline *pipeline, const struct capture *capture, struct error *err)
{
	return tally_and_write(pipeline, capture, &pipeline->tally.stretches, err);
}

uint64_t pipeline_overruns(const struct pipeline *pipeline)
{
	return pipeline->stacks.overruns;
}

bool pipeline_unwind(struct pipeline *pipeline, const struct capture *capture,
		     struct kept_stack *stack, struct error *err)
{
	struct sample sample = {};

	if (!pipeline_catch_up(pipeline, capture->time, err) ||
	    !unwind(pipeline, capture, &sample, err))
		return false;
	if (!vec_reserve(&stack->frames, sample.depth + 1))
		return fail_memory(err);
	for (size_t i = 0; i < sample.depth; i++)
		stack->frames.at[i] = sample.frames[i];
	stack->frames.len = sample.depth;
	stack->end = sample.end;
	return true;
}

bool pipeline_reach(struct pipeline *pipeline, uint64_t time, uint64_t *recorded, struct error *err)
{
	if (!pipeline_catch_up(pipeline, time, err))
		return false;
	*recorded = (pipeline->is_off ? pipeline->switched_at : MAX(time, pipeline->switched_at)) -
		    pipeline->off_ns;
	return true;
}

bool pipeline_stretch(struct pipeline *pipeline, const struct capture *who,
		      const struct kept_stack *stack, struct error *err)
{
	struct sample sample = { .end = stack->end,
				 .frames = stack->frames.at,
				 .depth = stack->frames.len };
	const struct thread *thread = tasks_thread(&pipeline->tasks, who->pid, who->tid);

	if (!thread)
		return fail_memory(err);
	pipeline->tally.stretches += !pipeline->is_full;
	return pipeline->is_full ||
	       (stack_restate(&pipeline->stacks, sample.frames, sample.depth, err) &&
		put_sample(pipeline, who, thread, sample, err));
}

bool pipeline_admit(struct pipeline *pipeline, const struct capture *capture, unsigned trigger,
		    struct thread_record *thread, struct error *err)
{
	const struct thread *task;

	*thread = (struct thread_record){ .pid = capture->pid,
					  .tid = capture->tid,
					  .run = pipeline->run.run };
	if (!pipeline_catch_up(pipeline, capture->time, err))
		return false;
	if (trigger)
		switch_at(pipeline, capture->time, trigger == MARK_STARTS);
	else if (pipeline->is_off)
		return true;
	task = tasks_thread(&pipeline->tasks, capture->pid, capture->tid);
	if (!task)
		return fail_memory(err);
	thread->comm = task->comm;
	return !capture->has_stack || write_sample(pipeline, capture, err);
}

struct mark_batch *pipeline_begin_marks(struct pipeline *pipeline, size_t size, struct error *err)
{
	struct mark_encoder *marks = writer_marks(pipeline->writer, err);
	struct mark_batch *batch = marks ? marks_begin(marks, size) : NULL;

	if (marks && !batch)
		error_set(err, "out of memory");
	return batch;
}

bool pipeline_end_marks(struct pipeline *pipeline, const struct thread_record *thread,
			struct error *err)
{
	struct mark_encoder *marks = writer_marks(pipeline->writer, err);

	if (!marks || pipeline->is_full)
		return marks;
	pipeline->tally.marks += marks->batch.count;
	marks_end(marks, thread);
	return (!writer_is_full(pipeline->writer) || pipeline_flush(pipeline, err)) &&
	       pipeline_check_limit(pipeline, err);
}

bool pipeline_defer(struct pipeline *pipeline, const struct capture *capture, bool needs_on,
		    struct error *err)
{
	return cues_add_capture(&pipeline->cues, capture, needs_on) || fail_memory(err);
}

bool pipeline_hold(struct pipeline *pipeline, uint64_t time, const struct held_mark *mark,
		   bool needs_on, struct error *err)
{
	return cues_add_mark(&pipeline->cues, time, mark, needs_on) || fail_memory(err);
}

bool pipeline_switch(struct pipeline *pipeline, uint64_t time, bool is_on, struct error *err)
{
	return cues_add_switch(&pipeline->cues, time, is_on) || fail_memory(err);
}
