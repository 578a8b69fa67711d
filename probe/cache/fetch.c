#include "probe/cache/fetch.h"

#include <ctype.h>
#include <elf.h>
#include <errno.h>

#include "probe/operand.h"

/* The kernel's limits. */
#define MAX_FETCHES 128
#define MAX_NAME 32
#define MAX_OPERAND 63

#define TYPES "u8 u16 u32 u64 s8 s16 s32 s64 x8 x16 x32 x64 string ustring"
#define KERNELS_FIELDS                                                                             \
	"common_type common_flags common_preempt_count common_pid common_tgid __probe_ip "         \
	"__probe_ret_ip __probe_func"

struct fetch_context {
	enum probe_kind kind;
	unsigned machine;
	bool is_inside;
	struct buffer *out;
};

static bool is_among(const char *word, const char *words)
{
	return *word && strstr(path_printf(" %s ", words).text, path_printf(" %s ", word).text);
}

bool is_identifier(const char *text)
{
	for (const char *at = text; *at; at++)
		if (!isalnum((unsigned char)*at) && *at != '_')
			return false;
	return *text && !isdigit((unsigned char)*text);
}

/* What follows the number at the start of `text`; NULL if there is none. */
static char *skip_number(char *text, int base, uint64_t *number)
{
	char *end;

	errno = 0;
	*number = strtoull(text, &end, base);
	return isdigit((unsigned char)*text) && !errno ? end : NULL;
}

static bool is_number(char *text, int base, uint64_t *number)
{
	const char *end = skip_number(text, base, number);

	return end && !*end;
}

/* tracefs has one name for a register, whatever the width. The type chooses that. */
static struct path register_name(unsigned machine, const char *name)
{
	const char *bare = name + (machine != EM_AARCH64 && (*name == 'r' || *name == 'e'));
	struct cpu_register found;

	if (machine != EM_X86_64 && machine != EM_386 && machine != EM_AARCH64)
		return path_printf("%s", is_identifier(name) ? name : "");
	if (is_among(bare, machine == EM_AARCH64 ? "pc pstate" : "ip flags"))
		return path_printf("%s", bare);
	/* Of x86's, r8 to r15 are not in i386, and only they have an unambiguous byte. */
	if (!cpu_register_find(machine, name, &found) ||
	    (*found.name == 'r' ? machine == EM_386 : found.bits == 8))
		return (struct path){ .text = "" };
	return path_printf("%s", found.name);
}

/* The kernel knows $argN only in kprobes, so for a uprobe we apply the calling convention. */
static bool put_parameter(const struct fetch_context *context, unsigned number, struct error *err)
{
	static const char *const x86_64[] = { "di", "si", "dx", "cx", "r8", "r9" };

	if (context->is_inside || probe_is_return(context->kind))
		return fail(err, "$argN can be read only at a function's entry");
	if (context->kind == PROBE_KPROBE)
		buffer_printf(context->out, "$arg%u", number);
	else if (context->machine == EM_X86_64 && number <= ARRAY_SIZE(x86_64))
		buffer_printf(context->out, "%%%s", x86_64[number - 1]);
	else if (context->machine == EM_X86_64)
		buffer_printf(context->out, "+%u(%%sp)", 8 * (number - 6));
	else if (context->machine == EM_386)
		buffer_printf(context->out, "+%u(%%sp)", 4 * number);
	else if (context->machine == EM_AARCH64 && number <= 8)
		buffer_printf(context->out, "%%x%u", number - 1);
	else if (context->machine == EM_AARCH64)
		buffer_printf(context->out, "+%u(%%sp)", 8 * (number - 9));
	else
		return fail(err, "$argN is not known for this file's machine; name a register");
	return true;
}

static bool is_plain_operand(const struct fetch_context *context, char *text)
{
	bool is_kernel = probe_is_kernel(context->kind);
	uint64_t number;
	char *offset;

	if (*text == '\\')
		return is_number(text + 1 + (text[1] == '-'), 0, &number);
	if (starts_with(text, "$stack"))
		return !text[strlen("$stack")] || is_number(text + strlen("$stack"), 10, &number);
	if (*text != '@')
		return streq(text, "$retval");
	if (is_number(text + 1 + (!is_kernel && text[1] == '+'), 0, &number))
		return true;
	offset = text + strcspn(text, "+-");
	return is_kernel &&
	       is_identifier(path_printf("%.*s", (int)(offset - text) - 1, text + 1).text) &&
	       (!*offset || is_number(offset + 1, 0, &number));
}

static bool put_innermost(const struct fetch_context *context, char *text, struct error *err)
{
	uint64_t number;

	if (*text == '%') {
		struct path name = register_name(context->machine, text + 1);

		buffer_printf(context->out, "%%%s", name.text);
		return name.text[0] ||
		       fail(err, "%s is not a register that a probe can read", text);
	}
	if (starts_with(text, "$arg") && is_number(text + strlen("$arg"), 10, &number) && number &&
	    number <= MAX_FETCHES)
		return put_parameter(context, number, err);
	if (streq(text, "$retval") && !probe_is_return(context->kind))
		return fail(err, "$retval needs a probe on FUNCTION%%return");
	buffer_printf(context->out, "%s", text);
	return is_plain_operand(context, text) ||
	       fail(err, "'%s' is not an operand such as %%di, $arg1, $retval or +8(%%sp)", text);
}

/* "+8(-16(%bp))" reads memory twice. */
static bool put_operand(const struct fetch_context *context, char *text, struct error *err)
{
	size_t depth = 0;
	uint64_t offset;

	for (char *open; *text == '+' || *text == '-'; text = open + 1, depth++) {
		open = skip_number(text + 1 + (text[1] == 'u'), 0, &offset);
		if (!open || *open != '(' || !ends_with(open, ")"))
			return fail(err, "'%s' is not +OFFSET(OPERAND)", text);
		open[strlen(open) - 1] = '\0';
		buffer_printf(context->out, "%.*s", (int)(open + 1 - text), text);
	}
	if (!put_innermost(context, text, err))
		return false;
	while (depth--)
		buffer_printf(context->out, ")");
	return true;
}

static bool put_fetch(const struct fetch_context *context, char *text, struct error *err)
{
	const char *name = strsep(&text, "=");
	char *operand = strsep(&text, ":");
	bool is_comm = operand && streq(operand, "$comm"), needs_reading;
	const char *type = text ?: is_comm ? "string" : "x64";
	struct buffer *out = context->out;
	size_t start;

	if (!operand || !is_identifier(name) || strlen(name) > MAX_NAME)
		return fail(
			err,
			"not NAME=OPERAND[:TYPE], with a name of up to %d letters, digits and _",
			MAX_NAME);
	if (is_among(name, KERNELS_FIELDS) ||
	    strstr(path_printf(" %s", buffer_text(out)).text, path_printf(" %s=", name).text))
		return fail(err, "the name %s is taken", name);
	if (!is_among(type, is_comm ? "string" : TYPES))
		return fail(err, "the type '%s' is not one of: %s", type,
			    is_comm ? "string" : TYPES);
	buffer_printf(out, "%s%s=", out->len ? " " : "", name);
	start = out->len;
	/* tracefs reads a string only from memory, and a register can only mean its address. */
	needs_reading =
		ends_with(type, "string") && !is_comm && (*operand == '%' || *operand == '$');
	buffer_printf(out, "%s", is_comm ? operand : needs_reading ? "+0(" : "");
	if (!is_comm && !put_operand(context, operand, err))
		return false;
	buffer_printf(out, "%s:%s", needs_reading ? ")" : "", type);
	return out->len - start <= MAX_OPERAND || fail(err, "it is too long for the kernel");
}

bool fetches_normalize(const char *text, enum probe_kind kind, unsigned machine, bool is_inside,
		       struct buffer *out, struct error *err)
{
	struct fetch_context context = {
		.kind = kind, .machine = machine, .is_inside = is_inside, .out = out
	};
	size_t count = 0;

	for (int len; *(text += strspn(text, " \t")); text += len) {
		struct path word;

		len = (int)strcspn(text, " \t");
		word = path_printf("%.*s", len, text);
		if (++count > MAX_FETCHES)
			return fail(err, "a probe can have at most %d arguments", MAX_FETCHES);
		if (!put_fetch(&context, word.text, err))
			return fail_within(err, "%.*s", len, text);
	}
	return !out->failed || fail_memory(err);
}
