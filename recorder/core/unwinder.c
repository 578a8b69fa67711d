#include "recorder/core/unwinder.h"

#include "recorder/core/runtime.h"

static bool find_code(void *context, uint64_t address, struct code_range *code)
{
	const struct address_space *space = context;
	const struct region *region = ranges_find(&space->process->regions, address);

	if (!region)
		return false;
	*code = (struct code_range){ .range = region->range,
				     .offset = region->offset,
				     .owner = region->object };
	code->is_generated = region->object->record.kind == OBJECT_ANONYMOUS;
	if (code->is_generated)
		code->offset = region->range.start;
	if (space->arch)
		code->table = object_table(space->objects, region->object, space->arch);
	return true;
}

static const struct rule *trace_generated(void *context, uint64_t address, bool exact)
{
	const struct address_space *space = context;

	for (struct runtime_instance *each = space->process->instances; each; each = each->next)
		if (each->runtime->ops->trace_generated)
			return each->runtime->ops->trace_generated(each, space->arch, address,
								   exact, space->time);
	return NULL;
}

static bool has_frame_record(void *context, uint64_t address, bool exact, bool *answer)
{
	const struct address_space *space = context;

	for (struct runtime_instance *each = space->process->instances; each; each = each->next)
		if (each->runtime->ops->has_frame_record &&
		    each->runtime->ops->has_frame_record(each, space->time, address, exact, answer))
			return true;
	return false;
}

static bool step_generated(void *context, struct unwind_state *state, struct walked_frame *frame,
			   enum outcome *outcome)
{
	const struct address_space *space = context;

	for (struct runtime_instance *each = space->process->instances; each; each = each->next)
		if (each->runtime->ops->step &&
		    each->runtime->ops->step(each, space->time, state, frame, outcome))
			return true;
	return false;
}

static bool walk_copy(struct capture_unwinder *unwinder, const struct capture *capture,
		      enum stack_end *end)
{
	static const enum stack_end ends[WALK_NO_MEMORY + 1] = {
		[WALK_ROOT] = STACK_WHOLE,	    [WALK_OFF_STACK] = STACK_CUT_DUMP,
		[WALK_NO_RULE] = STACK_CUT_NO_RULE, [WALK_INVALID] = STACK_CUT_INVALID,
		[WALK_TOO_DEEP] = STACK_CUT_DEPTH,
	};
	struct stack_walk walk = { .state = capture->user,
				   .find_code = find_code,
				   .context = &unwinder->space,
				   .is_precise = capture->is_precise && !capture->in_kernel,
				   .most_frames = MOST_FRAMES_OF_A_MODE,
				   .trace_generated = trace_generated,
				   .has_frame_record = has_frame_record,
				   .step_generated = step_generated };
	enum walk_end walk_end;

	if (capture->user_chain.len) {
		walk.chain = capture->user_chain.at + 1;
		walk.chain_length = capture->user_chain.len - 1;
		walk.chain_is_cut = capture->user_chain_is_cut;
	}
	unwinder->space.arch = capture->user.arch;
	unwinder->space.time = capture->time;
	walk_end = walk_stack(&walk, &unwinder->frames);
	*end = ends[walk_end];
	unwinder->overruns +=
		!capture->is_in_agent &&
		(walk_end == WALK_OFF_STACK ||
		 (walk_end == WALK_TOO_DEEP && unwinder->frames.len < walk.most_frames));
	return walk_end != WALK_NO_MEMORY;
}

/* The first address is that of an instruction, and the others are return addresses. */
static bool add_address(struct capture_unwinder *unwinder, uint64_t address)
{
	struct walked_frame frame = { .exact = !unwinder->frames.len };
	struct code_range code = {};

	unwinder->space.arch = NULL;
	find_code(&unwinder->space, address - !frame.exact, &code);
	frame.owner = code.owner;
	frame.offset = address - code.range.start + code.offset;
	return vec_push(&unwinder->frames, frame);
}

/* With no registers there is only the kernel's word, which holds as long as it leads to code. */
static bool follow_chain(struct capture_unwinder *unwinder, const struct capture *capture,
			 enum stack_end *end)
{
	struct addresses chain = capture->user_chain;

	*end = capture->user_chain_is_cut ? STACK_CUT_DEPTH : STACK_WHOLE;
	for (size_t i = 0; i < chain.len; i++) {
		if (i && !ranges_find(&unwinder->space.process->regions, chain.at[i] - 1)) {
			*end = chain.at[i] ? STACK_CUT_INVALID : STACK_WHOLE;
			break;
		}
		if (!add_address(unwinder, chain.at[i]))
			return false;
	}
	return true;
}

/* Its address is in no file of ours. The registers are those of the host's thread that runs it. */
static bool walk_guest(struct capture_unwinder *unwinder, const struct capture *capture,
		       enum stack_end *end)
{
	struct walked_frames *frames = &unwinder->frames;

	if ((capture->user.arch && !walk_copy(unwinder, capture, end)) ||
	    !vec_reserve(frames, frames->len + 1))
		return false;
	memmove(frames->at + 1, frames->at, frames->len++ * sizeof(*frames->at));
	frames->at[0] = (struct walked_frame){ .offset = capture->ip, .exact = true };
	return true;
}

static void drop_agent(struct walked_frames *frames)
{
	size_t count = 0;

	while (count < frames->len && frames->at[count].owner == frames->at->owner)
		count++;
	vec_drop_front(frames, count);
}

bool unwinder_walk(struct capture_unwinder *unwinder, const struct capture *capture,
		   const struct process *process, enum stack_end *end, struct error *err)
{
	bool done = true;

	unwinder->space.process = process;
	unwinder->frames.len = 0;
	*end = capture->has_stack ? STACK_CUT_NO_RULE : STACK_NOT_TAKEN;
	if (capture->in_guest)
		done = walk_guest(unwinder, capture, end);
	/* The user's frames must not seem to have called the middle of the kernel's. */
	else if (capture->kernel_chain_is_cut)
		*end = STACK_CUT_DEPTH;
	else if (capture->user_chain_is_lost)
		*end = STACK_CUT_OTHER;
	else if (capture->has_stack &&
		 (process->is_between_programs || !capture_has_user_frames(capture)))
		*end = STACK_WHOLE;
	else if (capture->user.arch)
		done = walk_copy(unwinder, capture, end);
	else if (capture->user_chain.len)
		done = follow_chain(unwinder, capture, end);
	if (done && !capture->in_kernel && !unwinder->frames.len)
		done = add_address(unwinder, capture->ip);
	if (capture->is_in_agent)
		drop_agent(&unwinder->frames);
	return done || fail_memory(err);
}
