/* Calls one kernel with arguments from stdin, so that it can run under an emulator.
 * The answer of vdr_has_bytes or vdr_has_signs is the exit code. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ARGUMENTS = 13 };
typedef int64_t Word;
typedef void Kernel(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word, Word);
Kernel vdr_bound, vdr_hamming, vdr_maxsim, vdr_points, vdr_ward;
int vdr_has_bytes(void), vdr_has_signs(void);

int main(int count, char **names) {
    const char *name = names[count - 1];
    if (!strcmp(name, "vdr_has_bytes")) return vdr_has_bytes();
    if (!strcmp(name, "vdr_has_signs")) return vdr_has_signs();
    Word a[ARGUMENTS] = {0}, header, size = 0;
    void *array = NULL;
    for (int n = 0; n < ARGUMENTS && fread(&header, sizeof header, 1, stdin); n++) {
        if (header < 0) {
            a[n] = -header - 1;
            continue;
        }
        array = malloc(size = header);
        if ((Word)fread(array, 1, size, stdin) != size) return 1;
        a[n] = (Word)array;
    }
    Kernel *kernel = !strcmp(name, "vdr_bound")     ? vdr_bound
                     : !strcmp(name, "vdr_hamming") ? vdr_hamming
                     : !strcmp(name, "vdr_maxsim")  ? vdr_maxsim
                     : !strcmp(name, "vdr_points")  ? vdr_points
                                                    : vdr_ward;
    kernel(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9], a[10], a[11], a[12]);
    return (Word)fwrite(array, 1, size, stdout) != size;
}
