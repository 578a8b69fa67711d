#include "dso/unwind/walk.h"

/* An interrupted function has done nothing yet if it is no further in than a landing pad. */
#define LANDING_PAD 4
/* An entry stub may align the stack and push a little before it calls. */
#define ENTRY_STUB_WORDS 12
/* A frame pointer that is further from the stack pointer holds something else. */
#define LARGEST_STACK (8 * MIB)
/* By how much HotSpot's interpreter may extend its caller's frame, for arguments and locals. */
#define LARGEST_EXTENSION (4 * KIB)

/* How far beyond the stack pointer the copy of the stack is loaded into the cache. */
#define PREFETCH_AHEAD KIB
#define CACHE_LINE 64

/* What is known of one frame's address. */
struct frame_site {
	struct code_range code;
	uint64_t offset;
	bool exact;
	const struct rule *rule;
};

struct unwinder {
	const struct stack_walk *walk;
	const struct arch *arch;
	struct unwind_state state;
	struct frame_site site;
	struct walked_frames *frames;
	size_t sure; /* the frames that need no confirming; 0 while there has been no guess */
	bool sp_is_guessed;
	uint64_t followed_fp; /* the frame pointer that led here from generated code, or 0 */
	size_t prefetched;    /* bytes of the stack */
	bool out_of_memory;
};

/* How well the call that a rule leads to explains the current frame. */
enum fit {
	FIT_NONE,
	FIT_POSSIBLE, /* an indirect call, or one of a function that may have jumped to this */
	FIT_SURE,     /* a call of this very function */
};

static const struct rule no_rule = { .kind = RULE_NONE, .follows_call = true };
static const struct rule generated_rule = {
	.kind = RULE_NONE, .follows_call = true, .scan.from_record = 1, .is_generated = true
};

/* Moves the site to an address. It keeps its range of code, as most callers are in the same one. */
static bool find_site(struct unwinder *walker, uint64_t address, bool exact,
		      struct frame_site *site)
{
	const struct stack_walk *walk = walker->walk;

	if (!range_holds(site->code.range, address - !exact) &&
	    !walk->find_code(walk->context, address - !exact, &site->code) &&
	    !walk->find_code(walk->context, address, &site->code))
		return false;
	site->offset = address - site->code.range.start + site->code.offset;
	site->exact = exact;
	if (site->code.table)
		site->rule = unwind_table_rule(site->code.table, site->offset, exact);
	else
		site->rule = site->code.is_generated ? &generated_rule : &no_rule;
	walker->out_of_memory |= !site->rule;
	return site->rule;
}

static void start_guessing(struct unwinder *walker)
{
	if (!walker->sure)
		walker->sure = walker->frames->len;
}

/*
 * A guess that the code bears out leads to the caller for sure. The stack pointer that it gives is
 * wrong if the function realigned its stack, so what CFI derives from that stays in doubt.
 */
static void note_guess(struct unwinder *walker)
{
	start_guessing(walker);
	if (walker->site.code.table && walker->sure == walker->frames->len)
		walker->sure++;
}

static bool is_return_site(const struct frame_site *site)
{
	return site->rule->follows_call || site->rule->kind == RULE_SIGNAL;
}

/*
 * A word that follows no call is a pointer to code, and the byte before it belongs to a bystander.
 * Only runtimes make up return addresses: for the root of a stack, and in generated code.
 */
static bool may_be_caller(const struct frame_site *site)
{
	return site->exact || is_return_site(site) || site->rule->kind == RULE_ROOT ||
	       site->rule->is_generated;
}

static bool add_frame(struct unwinder *walker, uint64_t sp)
{
	const struct frame_site *site = &walker->site;
	/* A handler returns to the very start of the trampoline, which never called it. */
	bool exact = site->exact || site->rule->kind == RULE_SIGNAL;

	if (vec_push(walker->frames, (struct walked_frame){ .owner = site->code.owner,
							    .offset = site->offset,
							    .sp = sp,
							    .exact = exact }))
		return true;
	walker->out_of_memory = true;
	return false;
}

/* The kernel starts a program with argc on the stack, then as many pointers, then a null one. */
static bool is_program_start(const struct unwinder *walker)
{
	const struct unwind_state *state = &walker->state;
	uint64_t word = walker->arch->word, at = state->registers.value[walker->arch->sp];
	uint64_t argc, first, last;

	if (!walker->site.code.table ||
	    !unwind_table_near_entry(walker->site.code.table, walker->site.offset))
		return false;
	for (unsigned i = 0; i < ENTRY_STUB_WORDS; i++, at += word) {
		if (!unwind_state_read(state, at, &argc) ||
		    !unwind_state_read(state, at + word, &first))
			return false;
		if (argc && first > at && argc < (first - at) / word &&
		    (!unwind_state_read(state, at + (argc + 1) * word, &last) || !last))
			return true;
	}
	return false;
}

/* `to` gets the address that the rule returns to, or 0 if that is beyond the copy of the stack. */
static enum fit fit_of(struct unwinder *walker, const struct rule *rule, uint64_t *to)
{
	const struct frame_site *site = &walker->site;
	struct entry_scan scan = site->rule->scan;
	struct unwind_state state = walker->state;
	enum outcome outcome = rule_apply(rule, &state);
	struct frame_site caller = *site;
	uint64_t target;

	*to = outcome == OUTCOME_DONE ? state.registers.value[walker->arch->pc] : 0;
	if (outcome == OUTCOME_OFF_STACK)
		return state.registers.value[rule->cfa.base] - state.stack_address < LARGEST_STACK ?
			       FIT_POSSIBLE :
			       FIT_NONE;
	if (!*to || !find_site(walker, *to, false, &caller) || !is_return_site(&caller))
		return FIT_NONE;
	if (!site->code.table || site->rule->is_generated ||
	    caller.code.table != site->code.table ||
	    !unwind_table_callee(caller.code.table, caller.offset, &target))
		return FIT_POSSIBLE;
	/* A function starts after the frame pointer was set, so that was done by its neighbour. */
	if (site->offset - target < scan.from_record && rule->cfa.base == walker->arch->fp)
		return FIT_NONE;
	return site->offset - target <= scan.from_entry ? FIT_SURE : FIT_POSSIBLE;
}

/* For a function whose return address may still be where the call left it. */
static enum fit fit_bare(struct unwinder *walker, struct rule *rule, uint64_t *to)
{
	const struct arch *arch = walker->arch;
	const struct unwind_state *state = &walker->state;
	struct entry_scan scan = walker->site.rule->scan;
	uint64_t top, pc = state->registers.value[arch->pc];
	bool just_pushed = !arch->link && !scan.from_record &&
			   unwind_state_read(state, state->registers.value[arch->sp], &top) &&
			   top == state->registers.value[arch->fp];
	enum fit fit;

	rule_from_frame_size(rule, arch, just_pushed ? arch->word : 0);
	fit = fit_of(walker, rule, to);
	/* The link register is left over from a call that this function made. */
	if (arch->link && pc - *to < scan.from_entry)
		return FIT_NONE;
	return fit == FIT_POSSIBLE && scan.from_entry <= LANDING_PAD + just_pushed ? FIT_SURE : fit;
}

/*
 * Makes a rule for code that has none. The frame pointer leads to the caller only in a function
 * that has set it and not yet restored it; anywhere else it skips a frame. So for an interrupted
 * function the top of the stack competes with it, and a tie gives no rule.
 */
static bool guess_rule(struct unwinder *walker, union rule_draft *draft)
{
	const struct frame_site *site = &walker->site;
	enum fit bare = FIT_NONE, framed;
	uint64_t bare_to = 0, framed_to;

	/* On i386 a function may call the thunk for its pc before it has a frame. */
	if (site->code.table && (site->exact || !site->rule->scan.from_record))
		bare = fit_bare(walker, &draft->rule, &bare_to);
	if (!site->rule->scan.from_record)
		return site->rule->scan.is_bare && bare == FIT_SURE;
	rule_from_frame_pointer(&draft->rule, walker->arch);
	framed = fit_of(walker, &draft->rule, &framed_to);
	return framed > bare || (walker->arch->link && framed != FIT_NONE && framed_to == bare_to);
}

static bool analyze_prologue(const struct unwinder *walker, uint64_t address,
			     struct prologue_analysis *prologue)
{
	return walker->walk->analyze_prologue &&
	       walker->walk->analyze_prologue(walker->walk->context, address, prologue);
}

static bool top_is_return_address(struct unwinder *walker)
{
	const struct unwind_state *state = &walker->state;
	struct frame_site caller = walker->site;
	struct prologue_analysis prologue;
	uint64_t top;

	if (!unwind_state_read(state, state->registers.value[walker->arch->sp], &top) ||
	    !find_site(walker, top, false, &caller))
		return false;
	if (caller.code.is_generated)
		return analyze_prologue(walker, top, &prologue) && prologue.follows_call;
	return caller.rule->follows_call;
}

/*
 * For a function that takes down its frame by size, and so may have put its frame pointer to other
 * use, as HotSpot's do. If it called the interpreter, that has its stack pointer in its first slot.
 */
static void rule_from_size(struct unwinder *walker, uint32_t size, struct rule *rule)
{
	const struct arch *arch = walker->arch;
	struct unwind_state *state = &walker->state;
	uint64_t sp = state->registers.value[arch->sp], saved;

	if (walker->followed_fp &&
	    unwind_state_read(state, walker->followed_fp - arch->word, &saved) &&
	    saved - sp < LARGEST_EXTENSION)
		unwind_state_set(state, arch->sp, saved);
	rule_from_frame_pointer(rule, arch);
	rule->cfa.base = arch->sp;
	rule->cfa.offset += (int32_t)size;
}

/* Generated code keeps frame pointers, unless its own instructions show that they do not hold. */
static bool guess_generated(struct unwinder *walker, struct rule *rule)
{
	const struct arch *arch = walker->arch;
	const struct frame_site *site = &walker->site;
	const uint64_t *registers = walker->state.registers.value;
	struct prologue_analysis prologue = site->rule->prologue;
	uint64_t to, fp = registers[arch->fp];

	if (site->code.is_generated && !analyze_prologue(walker, registers[arch->pc], &prologue))
		prologue.kind = PROLOGUE_UNSEEN;
	if (prologue.kind == PROLOGUE_UNSEEN && site->exact && !arch->link &&
	    top_is_return_address(walker))
		prologue = (struct prologue_analysis){ .kind = PROLOGUE_BARE };
	if (prologue.kind == PROLOGUE_LOST)
		return false;
	if (!site->exact && prologue.kind != PROLOGUE_SIZED)
		prologue.kind = PROLOGUE_FRAMED;
	if (prologue.kind == PROLOGUE_PUSHED &&
	    !(unwind_state_read(&walker->state, registers[arch->sp], &to) && to == fp))
		return false;
	if (prologue.kind == PROLOGUE_SIZED && fp != registers[arch->sp] + prologue.size)
		rule_from_size(walker, prologue.size, rule);
	else if (prologue.kind == PROLOGUE_BARE || prologue.kind == PROLOGUE_PUSHED)
		rule_from_frame_size(rule, arch,
				     prologue.kind == PROLOGUE_BARE ? prologue.size : arch->word);
	else
		rule_from_frame_pointer(rule, arch);
	walker->followed_fp =
		rule->cfa.base == arch->fp && prologue.kind != PROLOGUE_SIZED ? fp : 0;
	return fit_of(walker, rule, &to) != FIT_NONE;
}

/*
 * Where there is a link register, a frame record may lie anywhere in its frame, so following one
 * does not give the caller's stack pointer. The caller's own record does.
 */
static bool recover_sp(struct unwinder *walker, const struct rule *rule)
{
	const struct arch *arch = walker->arch;
	const struct cfi_location *saved = rule_saved_frame_pointer(rule, arch);
	uint64_t fp;

	if (rule->cfa.kind != IS_REGISTER || rule->cfa.base != arch->sp)
		return true;
	if (!saved || saved->kind != AT_CFA ||
	    !unwind_state_register(&walker->state, arch->fp, &fp))
		return false;
	unwind_state_set(&walker->state, arch->sp, fp - saved->offset - rule->cfa.offset);
	return true;
}

/* Of a thread that is blocked, /proc gives no frame pointer. The function's own code may. */
static bool recover_fp(struct unwinder *walker, const struct rule *rule)
{
	const struct arch *arch = walker->arch;
	const struct frame_site *site = &walker->site;
	struct unwind_state *state = &walker->state;
	uint32_t depth;
	uint64_t ignored;

	if (rule->cfa.kind != IS_REGISTER || rule->cfa.base != arch->fp ||
	    unwind_state_register(state, arch->fp, &ignored))
		return true;
	if (!site->code.table ||
	    !unwind_table_frame_depth(site->code.table, site->offset, site->exact, &depth))
		return false;
	unwind_state_set(state, arch->fp, state->registers.value[arch->sp] + depth);
	start_guessing(walker);
	return fit_of(walker, rule, &ignored) != FIT_NONE;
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

/* Moves the site to where a step from `sp` has led. `kind` is that of its rule. */
static bool arrive(struct unwinder *walker, uint64_t sp, enum rule_kind kind, bool exact)
{
	const uint64_t *registers = walker->state.registers.value;

	/* A stack grows one way, but a handler may have its own, and a leaf may use none. */
	if (kind != RULE_SIGNAL && registers[walker->arch->sp] < sp + !walker->site.exact)
		return false;
	return find_site(walker, registers[walker->arch->pc], exact, &walker->site) &&
	       may_be_caller(&walker->site);
}

static bool ask_runtime(struct unwinder *walker, enum outcome *outcome)
{
	const struct stack_walk *walk = walker->walk;

	return walker->site.code.is_generated && walk->step_generated &&
	       walk->step_generated(walk->context, &walker->state, vec_last(walker->frames),
				    outcome);
}

/* Moves the state to the caller. False, with the reason, if the stack ends here. */
static bool step(struct unwinder *walker, enum walk_end *end)
{
	const struct arch *arch = walker->arch;
	const struct rule *rule = walker->site.rule;
	uint64_t *registers = walker->state.registers.value, sp = registers[arch->sp];
	union rule_draft guess;
	enum outcome outcome;

	prefetch_stack(walker, sp);
	*end = WALK_ROOT;
	if (rule->kind == RULE_ROOT || (rule->kind == RULE_NONE && is_program_start(walker)))
		return false;
	if (ask_runtime(walker, &outcome)) {
		walker->followed_fp = 0;
		walker->sp_is_guessed = false;
		*end = outcome == OUTCOME_OFF_STACK ? WALK_OFF_STACK : WALK_NO_RULE;
		return outcome == OUTCOME_DONE && arrive(walker, sp, RULE_CALLER, false);
	}
	*end = WALK_NO_RULE;
	if (!rule->is_generated)
		walker->followed_fp = 0;
	if (rule->kind == RULE_NONE) {
		if (!(rule->is_generated ? guess_generated(walker, &guess.rule) :
					   guess_rule(walker, &guess)))
			return false;
		note_guess(walker);
		rule = &guess.rule;
	} else if ((walker->sp_is_guessed && !recover_sp(walker, rule)) ||
		   !recover_fp(walker, rule)) {
		return false;
	}
	walker->sp_is_guessed = arch->link && rule == &guess.rule;
	outcome = rule_apply(rule, &walker->state);
	*end = outcome == OUTCOME_OFF_STACK ? WALK_OFF_STACK : WALK_INVALID;
	return outcome == OUTCOME_DONE &&
	       arrive(walker, sp, rule->kind, rule->kind == RULE_SIGNAL || rule->was_injected);
}

/* How many records of the kernel's chain the walk has passed; false if it has left the chain. */
static bool place_in_chain(const struct unwinder *walker, size_t *passed)
{
	uint64_t record = walker->walk->state.registers.value[walker->arch->fp], fp;

	if (!unwind_state_register(&walker->state, walker->arch->fp, &fp))
		return false;
	for (*passed = 0; record != fp; ++*passed)
		if (*passed == walker->walk->chain_length ||
		    !unwind_state_read(&walker->state, record, &record))
			return false;
	return true;
}

/* Goes on along the chain for as long as each function is known to keep a frame record. */
static enum walk_end follow_chain(struct unwinder *walker, enum walk_end end)
{
	const struct stack_walk *walk = walker->walk;
	size_t next;

	if (!place_in_chain(walker, &next))
		return end;
	for (; walker->site.rule->kind != RULE_ROOT; next++) {
		if (!rule_has_frame_record(walker->site.rule, walker->arch))
			return WALK_NO_RULE;
		if (next == walk->chain_length)
			return WALK_TOO_DEEP;
		if (!find_site(walker, walk->chain[next] & walker->arch->address_mask, false,
			       &walker->site) ||
		    !is_return_site(&walker->site) || !add_frame(walker, 0))
			return WALK_NO_RULE;
	}
	return WALK_ROOT;
}

static enum walk_end walk_outward(struct unwinder *walker)
{
	enum walk_end end = WALK_INVALID;

	while (add_frame(walker, walker->state.registers.value[walker->arch->sp]) &&
	       step(walker, &end)) {
		if (walker->frames->len == walker->walk->most_frames)
			return WALK_TOO_DEEP;
		if (!walker->site.exact && !is_return_site(&walker->site))
			start_guessing(walker);
	}
	if (walker->walk->chain && end == WALK_OFF_STACK)
		return follow_chain(walker, end);
	if (walker->sure && (end == WALK_NO_RULE || end == WALK_INVALID))
		walker->frames->len = MIN(walker->frames->len, walker->sure);
	return end;
}

enum walk_end walk_stack(const struct stack_walk *walk, struct walked_frames *frames)
{
	struct unwinder walker = {
		.walk = walk, .arch = walk->state.arch, .state = walk->state, .frames = frames
	};
	uint64_t pc = walk->state.registers.value[walker.arch->pc];
	enum walk_end end;

	frames->len = 0;
	if (!find_site(&walker, pc, true, &walker.site))
		walker.site = (struct frame_site){ .offset = pc, .exact = true, .rule = &no_rule };
	end = walk_outward(&walker);
	return walker.out_of_memory ? WALK_NO_MEMORY : end;
}
