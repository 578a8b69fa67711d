#include "probe/request.h"

#include "format/mark_memory.h"
#include "probe/operand.h"

#define STACK_ACTION "/stack/"

static const char *const prefixes[] = {
	[PROBE_SDT] = "%",
	[PROBE_UPROBE] = "uprobe:",
	[PROBE_URETPROBE] = "uretprobe:",
	[PROBE_KPROBE] = "kprobe:",
	[PROBE_KRETPROBE] = "kretprobe:",
};

static enum probe_kind kind_of(const char *text)
{
	enum probe_kind kind = PROBE_KRETPROBE;

	while (kind != PROBE_SDT && !starts_with(text, prefixes[kind]))
		kind--;
	return kind;
}

bool probe_request_is_explicit(const char *text)
{
	char after_name = text[strcspn(text, "(@#/,")];

	return starts_with(text, prefixes[kind_of(text)]) ||
	       (after_name && strchr("(@#", after_name));
}

static bool parse_type(struct probe_request *request, const char *term, struct error *err)
{
	char *type = NULL;
	unsigned long number =
		starts_with(term, "arg") ? strtoul(term + strlen("arg"), &type, 10) : 0;

	if (number < 1 || number > SDT_MAX_ARGUMENTS ||
	    (!streq(type, ":string") && !streq(type, ":float")))
		return fail(err, "'%s' is not argN:string or argN:float, with N from 1 to %d", term,
			    SDT_MAX_ARGUMENTS);
	*(streq(type, ":string") ? &request->strings : &request->floats) |= 1 << (number - 1);
	return true;
}

/* The types may stand after the name or at the very end. */
static bool parse_sdt(struct probe_request *request, char *text, struct error *err)
{
	AUTO(arena_free) struct arena arena = {};
	char *open = strstr(text, "(arg") ?: text + strcspn(text, "(@"), *close = strchr(open, ')');
	struct probe_query query;

	if (*open == '(') {
		if (!close)
			return fail(err, "the types in '%s' lack their closing parenthesis", text);
		*close = '\0';
		for (char *terms = open + 1, *term; (term = strsep(&terms, ","));)
			if (!parse_type(request, term + strspn(term, " "), err))
				return false;
		memmove(open, close + 1, strlen(close + 1) + 1);
	}
	if (text[strcspn(text, ":@#")] != ':')
		return fail(err, "'%s' is not PROVIDER:NAME[@PATH][#BUILDID]", text);
	return probe_query_parse(&query, text, &arena, err);
}

bool probe_request_parse(struct probe_request *request, char *text, struct error *err)
{
	enum probe_kind kind = kind_of(text);
	const char *colon;

	*request = (struct probe_request){ .kind = kind, .rule = -1 };
	text += starts_with(text, prefixes[kind]) ? strlen(prefixes[kind]) : 0;
	if (ends_with(text, STACK_ACTION)) {
		request->actions = MARK_TAKES_STACK;
		text[strlen(text) - strlen(STACK_ACTION)] = '\0';
	}
	if (ends_with(text, "/"))
		return fail(err, "a probe can do only " STACK_ACTION ", unlike '%s'", text);
	if (kind == PROBE_SDT && !parse_sdt(request, text, err))
		return false;
	colon = strchr(text, ':');
	if ((kind == PROBE_UPROBE || kind == PROBE_URETPROBE) &&
	    (!colon || colon == text || !colon[1]))
		return fail(err, "'%s%s' is not %sPATH:FUNCTION", prefixes[kind], text,
			    prefixes[kind]);
	if (probe_is_kernel(kind) && (!*text || strpbrk(text, " \t\n#")))
		return fail(err, "'%s%s' is not %s[MODULE:]FUNCTION", prefixes[kind], text,
			    prefixes[kind]);
	if (strlen(text) >= sizeof(request->text))
		return fail(err, "an event's name may have at most %zu bytes",
			    sizeof(request->text) - 1);
	memcpy(request->text, text, strlen(text) + 1);
	return true;
}
