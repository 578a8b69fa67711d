#include "dso/unwind/go_switch.h"
#include "dso/unwind/guess.h"
#include "dso/unwind/root.h"

/* How far beyond the stack pointer the copy of the stack is loaded into the cache. */
#define PREFETCH_AHEAD KIB
#define CACHE_LINE 64

static const struct rule no_rule = { .kind = RULE_NONE, .follows_call = true };

bool walker_find_site(struct unwinder *walker, uint64_t address, bool exact,
		      struct frame_site *site)
{
	const struct stack_walk *walk = walker->walk;

	if (!range_holds(site->code.range, address - !exact) &&
	    !walk->find_code(walk->context, address - !exact, &site->code) &&
	    !walk->find_code(walk->context, address, &site->code))
		return false;
	site->offset = address - site->code.range.start + site->code.offset;
	site->exact = exact;
	site->rule = site->code.table ? unwind_table_rule(site->code.table, site->offset, exact) :
					&no_rule;
	walker->out_of_memory |= !site->rule;
	return site->rule;
}

bool walker_add_frame(struct unwinder *walker, const struct frame_site *site, uint64_t sp)
{
	/* What never called is returned to at its very start, as a signal's trampoline is. */
	bool exact = site->exact || site->rule->kind == RULE_SIGNAL ||
		     (!site->rule->follows_call && site->rule->kind != RULE_ROOT);

	if (walker->frames->len == walker->walk->most_frames)
		return false;
	walker->has_left_goroutine |= site->rule->go_role == GO_SCHEDULES;
	if (vec_push(walker->frames, (struct walked_frame){ .owner = site->code.owner,
							    .offset = site->offset,
							    .sp = sp,
							    .exact = exact }))
		return true;
	walker->out_of_memory = true;
	return false;
}

/*
 * A word that follows no call is a pointer to code, and the byte before it belongs to a bystander.
 * Only runtimes make up return addresses, for the root of a stack.
 */
static bool may_be_caller(const struct frame_site *site)
{
	return site->exact || site_follows_call(site) || site->rule->kind == RULE_ROOT;
}

static bool is_root(const struct unwinder *walker)
{
	const struct rule *rule = walker->site.rule;

	return rule->kind == RULE_ROOT ||
	       ((rule->kind == RULE_NONE || rule->trace) && root_is_program_start(walker));
}

/* Another CPU wrote the copy, and a walk reads it in steps that the hardware cannot foresee. */
static void prefetch_stack(struct unwinder *walker, uint64_t sp)
{
	const struct unwind_state *state = &walker->state;
	size_t from = MIN(sp - state->stack_address, state->stack_size);
	size_t until = MIN(from + PREFETCH_AHEAD, state->stack_size);

	for (from = MAX(from, walker->prefetched); from < until; from += CACHE_LINE)
		__builtin_prefetch(state->stack + from);
	walker->prefetched = from;
}

/* Moves the site to where a step has led. The stack pointer must have come to `least_sp`. */
static bool arrive(struct unwinder *walker, uint64_t least_sp, bool exact)
{
	return walker_register(walker, walker->arch->sp) >= least_sp &&
	       walker_find_site(walker, walker_register(walker, walker->arch->pc), exact,
				&walker->site) &&
	       may_be_caller(&walker->site);
}

/* V8 has a builtin return to the start of another, when it has replaced optimized frames. */
static bool arrive_at_continuation(struct unwinder *walker, const struct frame_site *from,
				   const struct rule *rule, uint64_t least_sp)
{
	const struct frame_site *site = &walker->site;

	return rule->trace && rule_has_frame_record(rule, walker->arch) &&
	       walker_register(walker, walker->arch->sp) >= least_sp &&
	       walker_find_site(walker, walker_register(walker, walker->arch->pc), false,
				&walker->site) &&
	       site->code.table == from->code.table &&
	       (site->rule->trace || site->rule->kind == RULE_NONE);
}

static bool ask_runtime(struct unwinder *walker, enum outcome *outcome)
{
	const struct stack_walk *walk = walker->walk;

	return walker->site.code.is_generated && walk->step_generated &&
	       walk->step_generated(walk->context, &walker->state, vec_last(walker->frames),
				    outcome);
}

/* The rule by which to leave the current frame. NULL, with the reason, if there is none. */
static const struct rule *choose_rule(struct unwinder *walker, union rule_draft *draft,
				      enum walk_end *end)
{
	const struct rule *rule = walker->site.rule;

	*end = WALK_NO_RULE;
	if (walker->frames->len == walker->doubted)
		return guess_again(walker);
	if (rule->go_role >= GO_SWITCHES) {
		*end = WALK_ROOT;
		return go_switch_rule(walker, draft);
	}
	if (rule->kind == RULE_NONE || rule->trace)
		rule = guess_rule(walker, draft);
	return rule && (rule == &draft->rule || guess_registers(walker, rule)) ? rule : NULL;
}

/* Go's tables do not say where in its prologue a function sets the frame pointer. */
static void restore_go_frame_pointer(struct unwinder *walker)
{
	const struct arch *arch = walker->arch;
	uint64_t fp = walker_register(walker, arch->fp);

	if (fp + UINT64_C(2) * arch->word == walker_register(walker, arch->sp) &&
	    unwind_state_read(&walker->state, fp, &fp))
		unwind_state_set(&walker->state, arch->fp, fp);
}

/* No copy could hold such a return address. */
static bool returns_from_below(const struct rule *rule, const struct arch *arch)
{
	return rule->cfa.kind == IS_REGISTER && rule->cfa.base == arch->sp &&
	       rule->saved[0].kind == AT_CFA &&
	       (int64_t)rule->cfa.offset + rule->saved[0].offset < 0;
}

/* Moves the state to the caller. False, with the reason, if the stack ends here. */
static bool step(struct unwinder *walker, enum walk_end *end)
{
	const struct arch *arch = walker->arch;
	uint64_t sp = walker_register(walker, arch->sp), fp = walker_register(walker, arch->fp);
	const struct frame_site from = walker->site;
	const struct rule *rule;
	union rule_draft draft;
	enum outcome outcome;

	prefetch_stack(walker, sp);
	*end = WALK_ROOT;
	if (is_root(walker))
		return false;
	/* A stack grows one way, but a leaf may use none. */
	sp += !from.exact;
	if (ask_runtime(walker, &outcome)) {
		walker->sp_is_guessed = false;
		*end = outcome == OUTCOME_OFF_STACK ? WALK_OFF_STACK : WALK_NO_RULE;
		return outcome == OUTCOME_DONE && arrive(walker, sp, false);
	}
	rule = choose_rule(walker, &draft, end);
	if (!rule) {
		if (root_starts_fiber(walker))
			*end = WALK_ROOT;
		return false;
	}
	walker->sp_is_guessed = arch->link && rule == &draft.rule;
	walker->is_bare = rule->builds_callers_frame;
	outcome = rule_apply(rule, &walker->state);
	*end = outcome == OUTCOME_OFF_STACK && !returns_from_below(rule, arch) ? WALK_OFF_STACK :
										 WALK_INVALID;
	if (outcome != OUTCOME_DONE)
		return false;
	if (rule->go_role == GO_KEEPS_RECORD && from.exact)
		restore_go_frame_pointer(walker);
	if (rule->kind == RULE_SIGNAL || rule->go_role >= GO_SWITCHES)
		sp = 0;
	if (arrive(walker, sp, rule->kind == RULE_SIGNAL || rule->was_injected))
		return rule->go_role < GO_SKIPS_CALLER || go_switch_add_skipped(walker, &from, fp);
	if (root_reach_fibers(walker, &from, rule))
		*end = WALK_ROOT;
	return *end != WALK_ROOT && arrive_at_continuation(walker, &from, rule, sp);
}

/* How many records of the kernel's chain the walk has passed; false if it has left the chain. */
static bool place_in_chain(const struct unwinder *walker, size_t *passed)
{
	uint64_t record = walker->walk->state.registers.value[walker->arch->fp], fp;

	if (!unwind_state_register(&walker->state, walker->arch->fp, &fp))
		return false;
	for (*passed = 0; record != fp; ++*passed)
		if (*passed == walker->walk->chain_length ||
		    !(unwind_state_read(&walker->state, record, &record) ||
		      (!*passed && go_switch_pass_low_record(walker, &record))))
			return false;
	return true;
}

/* Goes on along the chain for as long as each function is known to keep a frame record. */
static enum walk_end follow_chain(struct unwinder *walker)
{
	const struct stack_walk *walk = walker->walk;
	uint64_t address = walker_register(walker, walker->arch->pc);
	size_t next;

	if (!place_in_chain(walker, &next))
		return WALK_OFF_STACK;
	for (; walker->site.rule->kind != RULE_ROOT && !go_switch_is_final(walker); next++) {
		struct frame_site from = walker->site;
		enum go_role role = go_role_now(walker);
		bool skips = role == GO_FRAMELESS || role >= GO_SKIPS_CALLER;

		if (walker->is_bare || (!role && !guess_has_frame_record(walker, address)))
			return WALK_OFF_STACK;
		if (next == walk->chain_length)
			return walk->chain_is_cut     ? WALK_TOO_DEEP :
			       role == GO_GROWS_STACK ? WALK_ROOT :
							WALK_OFF_STACK;
		address = walk->chain[next] & walker->arch->address_mask;
		if (!walker_find_site(walker, address, from.rule->was_injected, &walker->site) ||
		    !may_be_caller(&walker->site) ||
		    (skips && !go_switch_add_skipped(walker, &from,
						     walker_register(walker, walker->arch->fp))) ||
		    !walker_add_frame(walker, &walker->site, 0))
			return WALK_OFF_STACK;
	}
	return WALK_ROOT;
}

static enum walk_end walk_outward(struct unwinder *walker)
{
	enum walk_end end = WALK_INVALID;
	struct frame_site inner, outer = {};

	do {
		inner = outer;
		outer = walker->site;
		if (!walker->site.exact && !site_follows_call(&walker->site))
			walker_start_guessing(walker);
		if (!walker_add_frame(walker, &walker->site,
				      walker_register(walker, walker->arch->sp)))
			return WALK_TOO_DEEP;
	} while (step(walker, &end));
	if (walker->walk->chain && end == WALK_OFF_STACK)
		end = follow_chain(walker);
	return end == WALK_OFF_STACK &&
			       (root_ends_thread(&walker->site) || root_ends_thread(&inner)) ?
		       WALK_ROOT :
		       end;
}

/*
 * A precise sample has the address of an instruction, and may have the registers from after it.
 * Makes the two agree.
 */
static void undo_instruction(struct unwinder *walker)
{
	const struct arch *arch = walker->arch;
	struct frame_site *site = &walker->site;
	uint64_t pc = walker_register(walker, arch->pc), sp = walker_register(walker, arch->sp),
		 top;
	struct flow flow;

	if (!site->code.table)
		return;
	flow = unwind_table_flow(site->code.table, site->offset);
	if (!arch->link && unwind_state_read(&walker->state, sp, &top) && top == pc + flow.length)
		unwind_state_set(&walker->state, arch->sp, sp + arch->word); /* it was a call */
	else if (!flow.goes_on && flow.kind == FLOW_NO_TARGET) /* a return has taken its address */
		walker->sure = 1;
	else if (flow.kind == FLOW_NO_TARGET)
		site->rule =
			unwind_table_rule(site->code.table, site->offset + flow.length, true) ?:
				site->rule;
}

/* One way to walk. `reached` gets how many frames it came to, before any were taken back. */
static enum walk_end attempt(const struct stack_walk *walk, struct walked_frames *frames,
			     bool is_after_instruction, size_t doubted, size_t *reached)
{
	struct unwinder walker = { .walk = walk,
				   .arch = walk->state.arch,
				   .state = walk->state,
				   .frames = frames,
				   .doubted = doubted };
	uint64_t pc = walker_register(&walker, walker.arch->pc);
	enum walk_end end;

	frames->len = 0;
	if (!walker_find_site(&walker, pc, true, &walker.site))
		walker.site = (struct frame_site){ .offset = pc, .exact = true, .rule = &no_rule };
	if (is_after_instruction)
		undo_instruction(&walker);
	end = walk_outward(&walker);
	*reached = frames->len;
	if (walker.sure && (end == WALK_NO_RULE || end == WALK_INVALID))
		frames->len = MIN(frames->len, walker.sure);
	return walker.out_of_memory ? WALK_NO_MEMORY : end;
}

static bool has_failed(enum walk_end end)
{
	return end == WALK_NO_RULE || end == WALK_INVALID;
}

/*
 * A wrong rule shows in the walk's failure, at once or after some frames that lay stale on the
 * stack. It is that of the last frame, or most likely of the first: assembly seldom calls.
 */
enum walk_end walk_stack(const struct stack_walk *walk, struct walked_frames *frames)
{
	size_t last, ignored;
	enum walk_end end = attempt(walk, frames, walk->is_precise, 0, &last);

	if (end != WALK_INVALID && !(end == WALK_NO_RULE && walk->is_precise))
		return end;
	if (walk->is_precise)
		end = attempt(walk, frames, false, 0, &last);
	if (has_failed(end))
		end = attempt(walk, frames, false, 1, &ignored);
	if (has_failed(end) && last > 1)
		end = attempt(walk, frames, false, last, &ignored);
	return has_failed(end) ? attempt(walk, frames, walk->is_precise, 0, &ignored) : end;
}
