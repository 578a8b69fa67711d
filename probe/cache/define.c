/* Parses the definitions of probes that are to be saved, and finds their sites. */
#include <ctype.h>
#include <inttypes.h>

#include "dso/arch/x86.h"
#include "dso/elf/symtab.h"
#include "probe/cache/cache.h"
#include "probe/cache/fetch.h"
#include "probe/scan.h"

#if defined(__aarch64__)
#define KERNEL_MACHINE EM_AARCH64
#elif defined(__x86_64__)
#define KERNEL_MACHINE EM_X86_64
#else
#define KERNEL_MACHINE EM_NONE
#endif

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

	if (!fetches_normalize(spec->arguments, site->kind, machine, spec->offset, &arguments, err))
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
