#include "dso/unwind/root.h"

/* An entry stub may align the stack and push a little before it calls. */
#define ENTRY_STUB_WORDS 12
/* A stub that calls a fiber's function is no longer than this. */
#define FIBER_STUB_SIZE 32
/* With no return address in so many bytes, a stack has ended. */
#define EMPTY_STRETCH KIB

/* The kernel starts a program with argc on the stack, then as many pointers, then a null one. */
bool root_is_program_start(const struct unwinder *walker)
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

bool root_ends_thread(const struct frame_site *site)
{
	const struct rule *rule =
		site->code.table ?
			unwind_table_traced(site->code.table, site->offset, site->exact) :
			NULL;

	return rule && rule->kind == RULE_ROOT;
}

static bool has_no_call_above(struct unwinder *walker)
{
	uint64_t sp = walker_register(walker, walker->arch->sp), value;
	struct frame_site site = {};

	for (uint64_t at = sp;
	     at - sp < EMPTY_STRETCH && unwind_state_read(&walker->state, at, &value);
	     at += walker->arch->word)
		if (value && walker_find_site(walker, value, false, &site) &&
		    site_follows_call(&site))
			return false;
	return true;
}

static bool never_returns(const struct frame_site *site)
{
	const struct rule *rule = unwind_table_traced(site->code.table, site->offset, site->exact);

	return rule && rule->trace == TRACE_NO_WAY;
}

static unsigned from_entry(const struct frame_site *site)
{
	const struct rule *rule = unwind_table_scanned(site->code.table, site->offset, site->exact);

	return rule ? rule->scan.from_entry : 0;
}

/* What a function's own instructions show of its frame, or NULL. */
static const struct rule *rule_of_code(const struct frame_site *site)
{
	struct unwind_table *table = site->code.table;
	const struct rule *rule = unwind_table_traced(table, site->offset, site->exact);

	if (never_returns(site) && from_entry(site))
		rule = unwind_table_rule_since(table, site->offset - from_entry(site), site->offset,
					       site->exact);
	return rule && rule->trace >= TRACE_LIKELY ? rule : NULL;
}

/* The code may give the size of a frame that the rule finds by its frame pointer. */
static bool contradicts(const struct rule *own, const struct rule *rule, const struct arch *arch)
{
	return (own->cfa.base == rule->cfa.base || rule->cfa.base == arch->sp) &&
	       !rule_has_same_frame(own, rule);
}

/* A wrong rule can lead to a zero too. So there must be no doubt of it, or no caller in sight. */
bool root_reach_fibers(struct unwinder *walker, const struct frame_site *from,
		       const struct rule *rule)
{
	uint64_t pc = walker_register(walker, walker->arch->pc);
	struct frame_site *site = &walker->site;
	const struct rule *own;
	bool is_sure;

	if (!from->code.table || rule->kind != RULE_CALLER || rule->go_role)
		return false;
	own = rule->trace >= TRACE_LIKELY ? rule : rule_of_code(from);
	if (own ? contradicts(own, rule, walker->arch) :
		  rule != from->rule || rule->trace ||
			    (!pc && walker->arch->trace && !never_returns(from)))
		return false;
	is_sure = !walker->sure && rule == from->rule && !rule->trace &&
		  (own || !walker->arch->trace);
	if (!pc)
		return is_sure || has_no_call_above(walker);
	return walker_find_site(walker, pc, true, site) && site->code.table &&
	       (site->rule->kind == RULE_ROOT || never_returns(site)) &&
	       (is_sure || has_no_call_above(walker)) &&
	       walker_add_frame(walker, site, walker_register(walker, walker->arch->sp));
}

/* A few instructions that call through a pointer, and trap if that returns. */
static bool is_fiber_stub(const struct frame_site *site)
{
	uint64_t ignored;

	return !site->exact && never_returns(site) && from_entry(site) &&
	       from_entry(site) <= FIBER_STUB_SIZE &&
	       !unwind_table_callee(site->code.table, site->offset, &ignored);
}

bool root_starts_fiber(struct unwinder *walker)
{
	const struct frame_site from = walker->site;
	const struct rule *rule;

	if (!from.code.table || (from.rule->kind != RULE_NONE && !from.rule->trace))
		return false;
	if (is_fiber_stub(&from))
		return has_no_call_above(walker);
	rule = rule_of_code(&from);
	/* An empty frame is what a block shows that has been taken for a function. */
	return rule && !rule->ends_in_jump &&
	       (rule->cfa.base != walker->arch->sp ||
		rule->cfa.offset > (int32_t)walker->arch->word) &&
	       rule_apply(rule, &walker->state) == OUTCOME_DONE &&
	       root_reach_fibers(walker, &from, rule);
}
