#include "../spin.h"

KEEP static void twin(void)
{
	SPIN(30);
}

KEEP void other_file(void)
{
	twin();
}
