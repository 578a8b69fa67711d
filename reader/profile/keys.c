#include "reader/profile/keys.h"

#include <ctype.h>
#include <inttypes.h>

#include "reader/profile/latency.h"

#define FIELD_PREFIX "field:"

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
		[SORT_SYMBOL] = "Function",
		[SORT_DSO] = "Object",
		[SORT_SRCLINE] = "Line",
		[SORT_COMM] = "Command",
		[SORT_PID] = "Pid",
		[SORT_TID] = "Tid",
		[SORT_CPU] = "CPU",
		[SORT_HOST] = "Host",
		[SORT_STATE] = "State",
		[SORT_SAMPLER] = "Sampler",
		[SORT_WAKER] = "Waker",
		[SORT_LOCK] = "Lock",
		[SORT_COMMAND] = "Command line",
	};

	return titles[key] ?: sort_key_name(key);
}

const char *sort_keys_name(const struct sort_keys *keys, enum sort_key key)
{
	return key == SORT_FIELD ? keys->field_column : sort_key_name(key);
}

const char *sort_keys_title(const struct sort_keys *keys, enum sort_key key)
{
	return key == SORT_FIELD ? keys->field : sort_key_title(key);
}

bool sort_keys_have(const struct sort_keys *keys, enum sort_key key)
{
	for (size_t i = 0; i < keys->len; i++)
		if (keys->at[i] == key)
			return true;
	return false;
}

/* Any other name is that of a field. */
static enum sort_key find_key(const char *name)
{
	for (enum sort_key key = 0; key < SORT_KEY_COUNT; key++) {
		/* The other attributes tell single blocks and waits apart. */
		bool is_hidden = key > SORT_SAMPLER && key <= SORT_LAST_ATTRIBUTE &&
				 key != SORT_WAKER && key != SORT_LOCK;

		if (!is_hidden && streq(name, sort_key_name(key)))
			return key;
	}
	return SORT_FIELD;
}

static bool is_identifier(const char *name)
{
	size_t len = 0;

	while (isalnum((unsigned char)name[len]) || name[len] == '_')
		len++;
	return len && !name[len];
}

static bool is_other_column(const char *name)
{
	static const char *const others[] = { "file", "line", "detail", "folded" };

	for (size_t i = 0; i < ARRAY_SIZE(others); i++)
		if (streq(name, others[i]))
			return true;
	return find_key(name) != SORT_FIELD || starts_with(name, "self_") ||
	       starts_with(name, "total_");
}

static bool set_field(struct sort_keys *keys, const char *name, struct error *err)
{
	if (!*name)
		return fail(err, "a field needs its name, as in " FIELD_PREFIX "NAME");
	if (strlen(name) >= sizeof(keys->field))
		return fail(err, "a field's name has at most %zu bytes", sizeof(keys->field) - 1);
	if (*keys->field && !streq(keys->field, name))
		return fail(err, "only one field can be a key, not both '%s' and '%s'", keys->field,
			    name);
	snprintf(keys->field, sizeof(keys->field), "%s", name);
	snprintf(keys->field_column, sizeof(keys->field_column), "%s%s",
		 is_other_column(name) ? FIELD_PREFIX : "", name);
	return true;
}

bool sort_keys_parse(struct sort_keys *keys, const char *list, struct error *err)
{
	struct path copy = path_printf("%s", list);

	for (char *rest = copy.text; rest;) {
		const char *name = strsep(&rest, ",");
		bool is_field = starts_with(name, FIELD_PREFIX);
		enum sort_key key =
			is_field ? SORT_FIELD : find_key(streq(name, "sym") ? "symbol" : name);

		if (!is_field && key == SORT_FIELD && (*keys->field || !is_identifier(name)))
			return fail(err, "'%s' is not one of " SORT_KEY_NAMES, name);
		if (key == SORT_FIELD &&
		    !set_field(keys, name + (is_field ? strlen(FIELD_PREFIX) : 0), err))
			return false;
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

static const char *cause_text(const struct profile *profile, enum sort_key key,
			      const struct context *context)
{
	const struct waker *waker = context_waker(profile, context);
	const struct lock *lock = context_lock(profile, context);

	if (key == SORT_WAKER ? waker != NULL : lock != NULL)
		return (key == SORT_WAKER ? waker->name : lock->name) ?: "[unknown]";
	if (context_state(context) == STATE_BLOCKED)
		return key == SORT_WAKER ? "[unknown]" : "[none known]";
	return context_state(context) == STATE_READY ? "[waiting for a CPU]" : "[running]";
}

const char *context_key_text(const struct profile *profile, enum sort_key key,
			     const struct context *context)
{
	switch (key) {
	case SORT_HOST:
		return context->host;
	case SORT_STATE:
		return context_state_name(context);
	case SORT_SAMPLER:
		return sampler_name(context_sampler(context));
	case SORT_WAKER:
	case SORT_LOCK:
		return cause_text(profile, key, context);
	case SORT_COMMAND:
		return context_command(context);
	case SORT_FIELD:
		return context->field ?: "[none]";
	default:
		return context->thread.comm;
	}
}

static uint64_t context_value(enum sort_key key, const struct context *context)
{
	switch (key) {
	case SORT_COMMAND:
		return (uintptr_t)context_command(context);
	case SORT_FIELD:
		return (uintptr_t)context->field;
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

/* `texts` makes one of a waker's name and an equal word that stands for none. */
static bool group_context(struct map *map, struct pool *texts, const struct profile *profile,
			  const struct sort_keys *keys, const struct context *context,
			  uint32_t *group)
{
	for (size_t i = 0; i < keys->len; i++) {
		enum sort_key key = keys->at[i];
		uint64_t value = context_value(key, context);

		if ((key == SORT_WAKER || key == SORT_LOCK) &&
		    !(value = (uintptr_t)pool_string(texts, cause_text(profile, key, context))))
			return false;
		if (key > SORT_SRCLINE && !refine(map, group, value))
			return false;
	}
	return true;
}

bool grouping_make(struct grouping *grouping, const struct profile *profile,
		   const struct sort_keys *keys, const struct selection *selection)
{
	AUTO(map_free) struct map frames = {}, contexts = {};
	AUTO(pool_free) struct pool texts = {};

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
		if (!group_context(&contexts, &texts, profile, keys, &profile->contexts.at[i],
				   &grouping->of_context.at[i]))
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

void sort_key_text(struct buffer *out, const struct profile *profile, enum sort_key key,
		   const struct inline_frame *frame, const struct context *context)
{
	if (key == SORT_SRCLINE && frame->place.line)
		buffer_printf(out, "%s:%" PRIu32, frame_file_name(frame), frame->place.line);
	else if (key == SORT_SYMBOL || key == SORT_SRCLINE)
		buffer_printf(out, "%s", frame->function->name);
	else if (key == SORT_DSO)
		buffer_printf(out, "%s", frame->function->dso->name);
	else if (key <= SORT_COMM)
		buffer_printf(out, "%s", context_key_text(profile, key, context));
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
