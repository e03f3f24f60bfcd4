/* Calls one kernel with arguments from stdin, so that it can run under an emulator. */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef int64_t Word;
typedef void Kernel(Word, Word, Word, Word, Word, Word, Word, Word, Word, Word);
Kernel vdr_maxsim, vdr_points, vdr_ward;

int main(int count, char **names) {
    Word a[10] = {0}, header, size = 0;
    void *array = NULL;
    for (int n = 0; n < 10 && fread(&header, sizeof header, 1, stdin); n++) {
        if (header < 0) {
            a[n] = -header - 1;
            continue;
        }
        array = malloc(size = header);
        if ((Word)fread(array, 1, size, stdin) != size) return 1;
        a[n] = (Word)array;
    }
    Kernel *kernel = !strcmp(names[count - 1], "vdr_ward") ? vdr_ward : vdr_maxsim;
    if (!strcmp(names[count - 1], "vdr_points")) kernel = vdr_points;
    kernel(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9]);
    return (Word)fwrite(array, 1, size, stdout) != size;
}
