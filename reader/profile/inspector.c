#include "reader/profile/inspector.h"

#include "dso/dwarf/module.h"
#include "reader/profile/binaries.h"
#include "reader/profile/libraries.h"

/* A symbolizer takes descriptors and memory, and a trace may have thousands of binaries. */
#define MOST_OPEN 32

static void close_all(struct inspector *inspector)
{
	map_each (entry, &inspector->binaries) {
		struct inspected_binary *each = entry->value.pointer;

		inspector->failed |=
			!each->symbolizer || symbolizer_module(each->symbolizer)->out_of_memory;
		variables_free(&each->variables);
		lock_scanner_free(&each->scanner);
		symbolizer_close(each->symbolizer);
	}
	map_free(&inspector->binaries);
}

struct inspected_binary *inspector_open(struct inspector *inspector, struct binary *binary)
{
	struct inspected_binary *found =
		map_get_pointer(&inspector->binaries, (uintptr_t)binary, 0);
	struct dso_files files;
	struct error err; /* it fails only for lack of memory */

	if (!found && resolution_path(&binary->resolution)) {
		if (inspector->binaries.len == MOST_OPEN)
			close_all(inspector);
		found = arena_intern(&inspector->arena, &inspector->binaries, (uintptr_t)binary, 0,
				     sizeof(*found));
		inspector->failed |= !found;
		if (!found)
			return NULL;
		files = resolution_files(&binary->resolution);
		found->symbolizer = symbolizer_open(&files, NAME_INLINES, &silent_listener, &err);
		found->variables.symbolizer = found->scanner.symbolizer = found->symbolizer;
	}
	return found && found->symbolizer ? found : NULL;
}

const struct inline_frame *inspector_expand(struct inspector *inspector, uint32_t node)
{
	struct frame_list *stack = &inspector->stack;
	size_t depth;

	inspector->failed |= !profile_expand_node(inspector->profile, node, stack);
	depth = stack_own_depth(stack);
	return depth < stack->len ? stack->at[depth] : NULL;
}

static bool is_named_for(const char *name, enum lock_effect effect)
{
	bool is_guard = name_has_word(name, "lock|guard|");

	if (effect == EFFECT_TAKES)
		return is_guard;
	return name_has_word(name, "unlock|") || (is_guard && strstr(name, "::~"));
}

/* Its code tells, where it has some of its own and the lock is one that the scanner knows. */
static bool is_wrapper(struct inspector *inspector, const struct inline_frame *frame,
		       const struct lock *lock, enum lock_effect effect)
{
	const struct site *site = &inspector->profile->sites.at[frame->site];
	struct inspected_binary *binary;

	if (dso_is_script(frame->function->dso))
		return false;
	if ((frame->is_inlined || lock->kind != LOCK_MUTEX) &&
	    is_named_for(frame->function->name, effect))
		return true;
	binary = lock->kind == LOCK_MUTEX ? inspector_open(inspector, site->binary) : NULL;
	return binary && lock_scanner_effect(&binary->scanner, site_address(site)) == effect;
}

size_t inspector_skip_wrappers(struct inspector *inspector, const struct lock *lock,
			       enum lock_effect effect)
{
	const struct frame_list *stack = &inspector->stack;
	size_t depth = stack_own_depth(stack);

	for (size_t i = depth + 1; i < stack->len; i++) {
		if (stack->at[i]->function->is_system)
			continue;
		if (!is_wrapper(inspector, stack->at[depth], lock, effect))
			break;
		depth = i;
	}
	return depth;
}

const char *inspector_printf(struct inspector *inspector, const char *format, ...)
{
	AUTO(buffer_free) struct buffer text = {};
	const char *kept;
	va_list args;

	va_start(args, format);
	buffer_vprintf(&text, format, args);
	va_end(args);
	kept = pool_string(&inspector->profile->trace.strings, buffer_text(&text));
	inspector->failed |= text.failed || !kept;
	return kept ?: "";
}

bool inspector_finish(struct inspector *inspector)
{
	close_all(inspector);
	arena_free(&inspector->arena);
	vec_free(&inspector->stack);
	return !inspector->failed;
}
