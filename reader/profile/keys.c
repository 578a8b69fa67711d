#include "reader/profile/keys.h"

#include "reader/trace/wall.h"
#include <inttypes.h>

static const char *const names[SORT_KEY_COUNT] = {
	[SORT_SYMBOL] = "symbol", [SORT_DSO] = "dso",	[SORT_SRCLINE] = "srcline",
	[SORT_COMM] = "comm",	  [SORT_PID] = "pid",	[SORT_TID] = "tid",
	[SORT_CPU] = "cpu",	  [SORT_HOST] = "host", [SORT_COMMAND] = "command",
	[SORT_FIELD] = "field",
};

const char *sort_key_name(enum sort_key key)
{
	return names[key] ?: attribute_name(key - SORT_ATTRIBUTES);
}

const char *sort_key_title(enum sort_key key)
{
	static const char *const titles[SORT_KEY_COUNT] = {
		[SORT_SYMBOL] = "Function", [SORT_DSO] = "Object", [SORT_SRCLINE] = "Line",
		[SORT_COMM] = "Command",    [SORT_PID] = "Pid",	   [SORT_TID] = "Tid",
		[SORT_CPU] = "CPU",	    [SORT_HOST] = "Host",  [SORT_STATE] = "State",
		[SORT_SAMPLER] = "Sampler",
	};

	return titles[key] ?: sort_key_name(key);
}

bool sort_keys_have(const struct sort_keys *keys, enum sort_key key)
{
	for (size_t i = 0; i < keys->len; i++)
		if (keys->at[i] == key)
			return true;
	return false;
}

bool sort_keys_parse(struct sort_keys *keys, const char *list, struct error *err)
{
	struct path copy = path_printf("%s", list);

	for (char *rest = copy.text; rest;) {
		const char *name = strsep(&rest, ",");
		enum sort_key key = 0;

		while (key < SORT_KEY_COUNT &&
		       !streq(streq(name, "sym") ? "symbol" : name, sort_key_name(key)))
			key++;
		/* The attributes of the heap's blocks are in no context. */
		if (key == SORT_KEY_COUNT || (key > SORT_SAMPLER && key <= SORT_LAST_ATTRIBUTE))
			return fail(
				err,
				"'%s' is not one of symbol, dso, srcline, comm, pid, tid, cpu, host, state and sampler",
				name);
		if (!sort_keys_have(keys, key))
			keys->at[keys->len++] = key;
	}
	return true;
}

void sort_keys_part_hosts(struct sort_keys *keys)
{
	size_t at = 0;

	while (at < keys->len && keys->at[at] < SORT_PID)
		at++;
	if (at == keys->len || sort_keys_have(keys, SORT_HOST))
		return;
	memmove(&keys->at[at + 1], &keys->at[at], (keys->len++ - at) * sizeof(*keys->at));
	keys->at[at] = SORT_HOST;
}

/* Code with no line is known by its function. */
static uint64_t frame_value(enum sort_key key, const struct inline_frame *frame, bool second_half)
{
	if (key == SORT_SRCLINE && frame->place.line)
		return second_half ? frame->place.line : (uintptr_t)frame->place.file;
	if (second_half || key > SORT_SRCLINE)
		return 0;
	return key == SORT_DSO ? (uintptr_t)frame->function->dso : (uintptr_t)frame->function;
}

static uint64_t context_value(enum sort_key key, const struct context *context)
{
	switch (key) {
	case SORT_HOST:
		return (uintptr_t)context->host;
	case SORT_ATTRIBUTES ... SORT_LAST_ATTRIBUTE:
		return context->attributes.values[key - SORT_ATTRIBUTES];
	case SORT_COMM:
		return (uintptr_t)context->thread.comm;
	case SORT_PID:
		return context->thread.pid;
	case SORT_TID:
		return context->thread.tid;
	case SORT_CPU:
		return context->cpu;
	default:
		return 0;
	}
}

/* Splits `group` by one more value. Numbers are handed out by `map`, from 1. */
static bool refine(struct map *map, uint32_t *group, uint64_t value)
{
	return (*group = map_number(map, *group, value));
}

static bool group_frame(struct map *map, const struct sort_keys *keys,
			const struct inline_frame *frame, uint32_t *group)
{
	for (size_t i = 0; i < keys->len; i++) {
		enum sort_key key = keys->at[i];

		if (key <= SORT_SRCLINE &&
		    (!refine(map, group, frame_value(key, frame, false)) ||
		     (key == SORT_SRCLINE && !refine(map, group, frame_value(key, frame, true)))))
			return false;
	}
	return true;
}

bool grouping_make(struct grouping *grouping, const struct profile *profile,
		   const struct sort_keys *keys, const struct selection *selection)
{
	AUTO(map_free) struct map frames = {}, contexts = {};

	*grouping = (struct grouping){ .profile = profile,
				       .selected = selection_mark(selection, profile) };
	if (!grouping->selected || !vec_extend(&grouping->of_frame, profile->frames.len) ||
	    !vec_extend(&grouping->of_context, profile->contexts.len) ||
	    !group_frame(&frames, keys, &profile->cut, &grouping->of_cut))
		return false;
	for (size_t i = 0; i < profile->frames.len; i++)
		if (!group_frame(&frames, keys, &profile->frames.at[i], &grouping->of_frame.at[i]))
			return false;
	grouping->frame_groups = frames.len + 1;
	for (size_t i = 0; i < profile->contexts.len; i++)
		for (size_t k = 0; k < keys->len; k++)
			if (keys->at[k] > SORT_SRCLINE &&
			    !refine(&contexts, &grouping->of_context.at[i],
				    context_value(keys->at[k], &profile->contexts.at[i])))
				return false;
	return true;
}

void grouping_free(struct grouping *grouping)
{
	vec_free(&grouping->of_frame);
	vec_free(&grouping->of_context);
	free(grouping->selected);
}

static const char *frame_file_name(const struct inline_frame *frame)
{
	const struct dso *dso = frame->function->dso;

	return dso_is_script(dso) && streq(frame->place.file, dso->binary->record.path) ?
		       dso->name :
		       path_base(frame->place.file);
}

void sort_key_text(struct buffer *out, enum sort_key key, const struct inline_frame *frame,
		   const struct context *context)
{
	if (key == SORT_SRCLINE && frame->place.line)
		buffer_printf(out, "%s:%" PRIu32, frame_file_name(frame), frame->place.line);
	else if (key == SORT_SYMBOL || key == SORT_SRCLINE)
		buffer_printf(out, "%s", frame->function->name);
	else if (key == SORT_DSO)
		buffer_printf(out, "%s", frame->function->dso->name);
	else if (key == SORT_HOST)
		buffer_printf(out, "%s", context->host);
	else if (key == SORT_STATE)
		buffer_printf(out, "%s", state_name(context_state(context)));
	else if (key == SORT_SAMPLER)
		buffer_printf(out, "%s", sampler_name(context_sampler(context)));
	else if (key == SORT_COMM)
		buffer_printf(out, "%s", context->thread.comm);
	else
		buffer_printf(out, "%" PRIu64, context_value(key, context));
}

void function_title(struct buffer *out, const struct function *function)
{
	buffer_printf(out, "%s", function->name);
	if (*function->detail)
		buffer_printf(out, *function->detail == '(' ? "%s" : " [%s]", function->detail);
}

static bool takes_dso(const struct selection *selection, const struct dso *dso)
{
	return !selection->dsos.len ||
	       (dso->binary && (globs_match(&selection->dsos, dso->name) ||
				globs_match(&selection->dsos, path_base(dso->base_name)) ||
				globs_match(&selection->dsos, dso->binary->record.path)));
}

static bool takes_function(const struct selection *selection, const struct function *function)
{
	vec_each (name, &function->folded)
		if (globs_match(&selection->symbols, *name))
			return true;
	return !selection->symbols.len || globs_match(&selection->symbols, function->name);
}

bool *selection_mark(const struct selection *selection, const struct profile *profile)
{
	bool *marks = calloc(profile->functions.len, sizeof(*marks));

	for (size_t i = 0; marks && i < profile->functions.len; i++) {
		const struct function *function = profile->functions.at[i];

		marks[i] =
			takes_dso(selection, function->dso) && takes_function(selection, function);
	}
	return marks;
}
