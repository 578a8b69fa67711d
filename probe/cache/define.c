/* Parses the definitions of probes that are to be saved, and finds their sites. */
#include <ctype.h>
#include <errno.h>
#include <inttypes.h>

#include "dso/arch/x86.h"
#include "dso/elf/symtab.h"
#include "probe/cache/cache.h"
#include "probe/operand.h"
#include "probe/scan.h"

#if defined(__aarch64__)
#define KERNEL_MACHINE EM_AARCH64
#elif defined(__x86_64__)
#define KERNEL_MACHINE EM_X86_64
#else
#define KERNEL_MACHINE EM_NONE
#endif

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
	bool is_inside; /* past its function's entry */
	struct buffer *out;
};

/* Whether it can name a group, an event or an argument. */
static bool is_identifier(const char *text)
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
	if (word_is_among(bare, machine == EM_AARCH64 ? "pc pstate" : "ip flags"))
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
	if (word_is_among(name, KERNELS_FIELDS) ||
	    strstr(path_printf(" %s", buffer_text(out)).text, path_printf(" %s=", name).text))
		return fail(err, "the name %s is taken", name);
	if (!word_is_among(type, is_comm ? "string" : TYPES))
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

/* Writes "NAME=OPERAND:TYPE ...", as tracefs wants it, for "NAME=OPERAND[:TYPE] ...". */
static bool put_fetches(const struct fetch_context *context, const char *text, struct error *err)
{
	size_t count = 0;

	for (int len; *(text += strspn(text, " \t")); text += len) {
		struct path word;

		len = (int)strcspn(text, " \t");
		word = path_printf("%.*s", len, text);
		if (++count > MAX_FETCHES)
			return fail(err, "a probe can have at most %d arguments", MAX_FETCHES);
		if (!put_fetch(context, word.text, err))
			return fail_within(err, "%.*s", len, text);
	}
	return !context->out->failed || fail_memory(err);
}

struct probe_spec {
	const char *group, *name; /* NULL if left out */
	const char *function, *arguments;
	uint64_t offset;
	bool is_return;
};

/* A C++ name may have spaces between its brackets. */
static char *end_of_place(char *text)
{
	for (size_t depth = 0; *text && (depth || !isblank((unsigned char)*text)); text++) {
		depth += *text == '(' || (*text == '<' && strchr(text, '>'));
		depth -= depth && (*text == ')' || *text == '>');
	}
	return text;
}

static bool parse_name(struct probe_spec *spec, char *text, struct error *err)
{
	char *colon = strchr(text, ':');

	if (colon) {
		*colon = '\0';
		spec->group = text;
	}
	spec->name = colon ? colon + 1 : text;
	return (is_identifier(spec->name) && is_identifier(text)) ||
	       fail(err, "a group and a name are letters, digits and _, with no digit first");
}

static bool parse_offset(struct probe_spec *spec, char *function, struct error *err)
{
	char *plus = strrchr(function, '+'), *end;

	if (!plus || !isdigit((unsigned char)plus[1]))
		return true;
	*plus++ = '\0';
	spec->offset = strtoull(plus, &end, starts_with(plus, "0x") ? 16 : 10);
	if (*end || spec->offset > INT32_MAX)
		return fail(err, "'%s' is not an offset in a function", plus);
	return !spec->is_return || !spec->offset || fail(err, "%%return takes no offset");
}

static bool parse_spec(struct probe_spec *spec, const char *given, struct arena *arena,
		       struct error *err)
{
	char *text = arena_string(arena, given + strspn(given, " \t")), *end, *equals, *member;

	if (!text)
		return fail_memory(err);
	end = end_of_place(text);
	*spec = (struct probe_spec){ .arguments = *end ? end + 1 : end };
	*end = '\0';
	equals = strchr(text, '=');
	member = strstr(text, "::operator");
	if (equals && (!member || equals < member)) {
		*equals = '\0';
		if (!parse_name(spec, text, err))
			return false;
		text = equals + 1;
	}
	spec->is_return = ends_with(text, "%return");
	if (spec->is_return)
		*strrchr(text, '%') = '\0';
	spec->function = text;
	if (!*text || strchr("%$+-@\\", *text))
		return fail(err,
			    "it names no function; quote a probe and its arguments as one word");
	return parse_offset(spec, text, err);
}

/* Makes an identifier of it: "shop::pay" gives "shop_pay". */
static const char *make_identifier(char *text)
{
	char *to = text;
	bool was_odd = false;

	for (const char *from = text; from && *from; from++) {
		bool is_odd = !isalnum((unsigned char)*from) && *from != '_';

		if (!is_odd || !was_odd)
			*to++ = (char)(is_odd ? '_' : *from);
		was_odd = is_odd;
	}
	if (to)
		*to = '\0';
	return text;
}

/* Completes a probe that has its kind, file and default group. */
static bool add_probe(struct saved_probes *out, struct saved_probe probe,
		      const struct probe_spec *spec, const char *function, unsigned machine,
		      struct error *err)
{
	AUTO(buffer_free) struct buffer arguments = {};
	struct probe_site *site = &probe.site;
	struct arena *arena = &out->arena;
	struct fetch_context context = {
		.kind = site->kind, .machine = machine, .is_inside = spec->offset, .out = &arguments
	};

	if (!put_fetches(&context, spec->arguments, err))
		return false;
	site->provider = spec->group ?: site->provider;
	site->name = spec->name ?:
				  make_identifier(arena_printf(arena, "%s%s", function,
							       spec->is_return ? "__return" : ""));
	site->arguments = arena_string(arena, buffer_text(&arguments));
	probe.place = spec->offset ? arena_printf(arena, "%s+%" PRIu64, function, spec->offset) :
				     arena_string(arena, function);
	if (!site->provider || !site->name || !site->arguments || !site->path || !probe.place)
		return fail_memory(err);
	/* The sites of one event must agree in what they record. */
	vec_each (other, out)
		if (streq(other->site.provider, site->provider) &&
		    streq(other->site.name, site->name) &&
		    (other->site.kind != site->kind ||
		     !streq(other->site.arguments, site->arguments) ||
		     (other->site.offset == site->offset && streq(other->place, probe.place))))
			return fail(err, "%s:%s is defined twice", site->provider, site->name);
	return vec_push(out, probe) || fail_memory(err);
}

static uint64_t function_size(const struct elf_file *file, uint64_t address)
{
	struct symtab table = symtab_fullest(file);
	uint64_t size = 0;

	symtab_each (symbol, &table)
		if (symbol.entry.st_value == address &&
		    GELF_ST_TYPE(symbol.entry.st_info) == STT_FUNC)
			size = MAX(size, symbol.entry.st_size);
	return size;
}

/* The kernel writes its breakpoint wherever it is told, and would break an instruction. */
static bool check_offset(const struct probed_file *file, const struct probe_site *entry,
			 uint64_t offset, struct error *err)
{
	unsigned machine = file->elf.header.e_machine;
	uint64_t size = function_size(&file->elf, entry->address), at = 0, before = 0;

	if (offset >= size)
		return fail(err, "%s has only %" PRIu64 " bytes", entry->name, size);
	while (at < offset) {
		uint8_t code[CODE_AFTER] = {};

		before = at;
		if (machine != EM_X86_64 && machine != EM_386)
			at += machine == EM_AARCH64 ? 4 : 2;
		else if (pread(file->fd, code, sizeof(code), (off_t)(entry->offset + at)) > 0)
			at += x86_split(code, machine == EM_386 ? 4 : 8).length;
		else
			return fail(err, "the code of %s cannot be read", entry->name);
	}
	return at == offset || fail(err,
				    "that is inside an instruction; the nearest start at +%" PRIu64
				    " and +%" PRIu64,
				    before, at);
}

/* `probe` has what all in the file have in common. */
static bool define_uprobe(const struct probed_file *file, struct saved_probe probe,
			  const char *text, struct saved_probes *out, struct error *err)
{
	AUTO(probe_sites_free) struct probe_sites entries = {};
	struct probe_spec spec;

	if (!parse_spec(&spec, text, &out->arena, err))
		return false;
	if (!scan_functions(&file->elf, probe.site.path, spec.function, &entries))
		return fail_memory(err);
	if (!entries.len)
		return fail(err, "%s has no such function%s", probe.site.path,
			    elf_file_bytes(&file->elf, ".symtab").left ?
				    "" :
				    "; it is stripped, so use a copy that is not");
	probe.site.kind = spec.is_return ? PROBE_URETPROBE : PROBE_UPROBE;
	vec_each (entry, &entries) {
		probe.site.address = entry->address + spec.offset;
		probe.site.offset = entry->offset + spec.offset;
		if ((spec.offset && !check_offset(file, entry, spec.offset, err)) ||
		    !add_probe(out, probe, &spec, entry->name, file->elf.header.e_machine, err))
			return false;
	}
	return true;
}

bool saved_define_uprobes(const char *path, const struct strings *specs, struct saved_probes *out,
			  struct error *err)
{
	AUTO(probed_file_close) struct probed_file file;
	const char *base = path_base(path);
	struct saved_probe probe = {};

	if (!probed_file_open(&file, path, err))
		return fail_within(err, "%s", path);
	if (!elf_file_has_code(&file.elf))
		return fail(err, "%s: it has no code; name the program, not its debug file", path);
	probe.size = file.status.st_size;
	probe.mtime_ns = timespec_ns(file.status.st_mtim);
	probe.site.build_id = file.elf.build_id;
	probe.site.provider = make_identifier(
		arena_printf(&out->arena, "probe_%.*s", (int)strcspn(base, "."), base));
	probe.site.path = arena_string(&out->arena, probe_cache_path(path).text);
	if (!probe.site.path)
		return fail_memory(err);
	vec_each (text, specs)
		if (!define_uprobe(&file, probe, *text, out, err))
			return fail_within(err, "%s", *text);
	return true;
}

/* /proc/kallsyms shows its names to all: "ADDRESS t NAME", then "\t[MODULE]" if it is in one. */
static bool kernel_has(const char *symbols, const char *module, const char *function)
{
	struct path ending = *module ? path_printf(" %s\t[%s]\n", function, module) :
				       path_printf(" %s", function);

	for (const char *at = symbols; ending.text[0] && (at = strstr(at + 1, ending.text));)
		if (strchr("tTwW", at[-1]) &&
		    (*module || isspace((unsigned char)at[strlen(ending.text)])))
			return true;
	return false;
}

static bool define_kprobe(const char *module, const char *symbols, const char *text,
			  struct saved_probes *out, struct error *err)
{
	struct saved_probe probe = { .site = { .provider = "probe",
					       .build_id = kernel_build_id(module) } };
	struct probe_spec spec;

	if (!parse_spec(&spec, text, &out->arena, err))
		return false;
	if (strpbrk(spec.function, "*?[:%+ \t\n/"))
		return fail(err, "'%s' is not the name of one kernel function", spec.function);
	if (*symbols && !kernel_has(symbols, module, spec.function))
		return fail(err, "%s has no such function", *module ? module : "the kernel");
	if (spec.offset && !probe.site.build_id.len)
		return fail(err, "an offset holds for one build only, and no build-id can be read");
	probe.site.kind = spec.is_return ? PROBE_KRETPROBE : PROBE_KPROBE;
	probe.site.offset = spec.offset;
	probe.site.path =
		arena_printf(&out->arena, "%s%s%s%s", module, *module ? ":" : "", spec.function,
			     spec.offset ? path_printf("+%" PRIu64, spec.offset).text : "");
	return add_probe(out, probe, &spec, spec.function, KERNEL_MACHINE, err);
}

bool saved_define_kprobes(const char *module, const struct strings *specs, struct saved_probes *out,
			  const struct listener *listener, struct error *err)
{
	AUTO(buffer_free) struct buffer symbols = {};
	struct path name = path_printf("%s", module ?: "");
	bool can_check;

	/* modprobe takes either, and the kernel knows only the second. */
	for (char *dash = name.text; (dash = strchr(dash, '-'));)
		*dash = '_';
	if (module && !is_identifier(path_printf("_%s", name.text).text))
		return fail(err, "'%s' is not the name of a module", module);
	can_check =
		read_file("/proc/kallsyms", &symbols) &&
		(!module || strstr(buffer_text(&symbols), path_printf("\t[%s]\n", name.text).text));
	vec_each (text, specs)
		if (!define_kprobe(name.text, can_check ? buffer_text(&symbols) : "", *text, out,
				   err))
			return fail_within(err, "%s", *text);
	if (!can_check)
		tell_note(listener, "%s, so the functions' names are not checked",
			  module ? "the module is not loaded" : "/proc/kallsyms cannot be read");
	return true;
}
