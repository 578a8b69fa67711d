/* Splits x86 code into instructions, without understanding them. */
#include "dso/arch/x86.h"

#define MOST_PREFIXES 6

/*
 * What follows each opcode: nothing (.), an operand (m), an immediate of a byte (b), two (w), three
 * (e), the operand's size (z) or an address's (a), or an operand and then such an immediate (B, Z).
 * A prefix is p, and an escape to another table x.
 */
static const char one_byte[] = "mmmmbz..mmmmbz.xmmmmbz..mmmmbz..mmmmbzp.mmmmbzp.mmmmbzp.mmmmbzp."
			       "pppppppppppppppp..................xmppppzZbB....bbbbbbbbbbbbbbbb"
			       "BZBBmmmmmmmmmmmm................aaaa....bz......bbbbbbbbzzzzzzzz"
			       "BBw.xxBZe.w..b..mmmmbb..mmmmmmmmbbbbbbbbzz.b....p.pp..BZ......mm";
/* After 0x0f. */
static const char two_byte[] = "mmmm.........m.Bmmmmmmmmmmmmmmmmmmmm....mmmmmmmm........x.x....."
			       "mmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmBBBBmmm.mmmmmmmm"
			       "zzzzzzzzzzzzzzzzmmmmmmmmmmmmmmmm...mBm.....mBmmmmmmmmmmmmmBmmmmm"
			       "mmBmBBBm........mmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmmm";

_Static_assert(sizeof(one_byte) == 257 && sizeof(two_byte) == 257, "a letter for each opcode");

unsigned x86_operand_length(uint8_t modrm, uint8_t sib)
{
	unsigned mod = modrm >> 6, base = modrm & 7, length = 2;

	if (mod == 3)
		return length;
	if (base == 4) {
		base = sib & 7;
		length++;
	}
	if (mod == 1)
		return length + 1;
	return mod == 2 || base == 5 ? length + 4 : length;
}

/* Moves past an escape or a vector prefix to the opcode proper, and gives its letter. */
static char escaped_form(const uint8_t **code)
{
	const uint8_t *at = *code;
	unsigned table = 1;

	if (at[0] == 0x0f) {
		table = at[1] == 0x38 ? 2 : at[1] == 0x3a ? 3 : 1;
		*code += table == 1 ? 1 : 2;
	} else if (at[0] == 0xc5) {
		*code += 2;
	} else {
		table = at[1] & 7;
		*code += at[0] == 0xc4 ? 3 : 4;
	}
	return table == 1 ? two_byte[**code] : table == 3 ? 'B' : 'm';
}

static unsigned immediate_length(char form, unsigned operand_size, unsigned word)
{
	switch (form) {
	case 'b':
	case 'B':
		return 1;
	case 'w':
		return 2;
	case 'e':
		return 3;
	case 'z':
	case 'Z':
		return operand_size;
	case 'a':
		return word;
	default:
		return 0;
	}
}

struct x86_instruction x86_split(const uint8_t *code, unsigned word)
{
	struct x86_instruction out = { .opcode = code };
	unsigned operand_size = 4;
	const uint8_t *at;
	char form;

	for (; one_byte[*out.opcode] == 'p' && out.opcode - code < MOST_PREFIXES; out.opcode++) {
		bool is_rex = *out.opcode >> 4 == 4;

		if (is_rex && word == 4) /* inc or dec */
			break;
		out.rex = is_rex ? *out.opcode & 15 : 0;
		operand_size = *out.opcode == 0x66 ? 2 : operand_size;
	}
	at = out.opcode;
	if (out.rex & REX_WIDE)
		operand_size = (*at & 0xf8) == 0xb8 ? 8 : 4;
	form = one_byte[*at];
	if ((*at & 0xfe) == 0xf6 && (at[1] & 0x30)) /* of this group, only test has an immediate */
		form = 'm';
	if (form == 'x')
		form = escaped_form(&at);
	out.length = at - code + immediate_length(form, operand_size, word);
	out.length += strchr("mBZ", form) ? x86_operand_length(at[1], at[2]) : 1;
	return out;
}
