/* Two threads add to one row of the database `data.db`, each through its own connection. */
#include "../subject.h"

#include <sqlite3.h>

static sqlite3 *connect_to_database(void) {
    sqlite3 *database;
    CHECK(sqlite3_open("data.db", &database) == SQLITE_OK);
    sqlite3_busy_timeout(database, 600000);
    return database;
}

static void add(void) {
    sqlite3 *database = connect_to_database();
    CHECK(sqlite3_exec(database, "update tally set count = count + 1", NULL, NULL, NULL) == SQLITE_OK);
    sqlite3_close(database);
}

static int expect_two(void *unused, int columns, char **values, char **names) { return strcmp(values[0], "2"); }

int main(void) {
    sqlite3 *database = connect_to_database();
    CHECK(sqlite3_exec(database, "select * from tally", NULL, NULL, NULL) == SQLITE_OK);
    race(add, add);
    CHECK(sqlite3_exec(database, "select count from tally", expect_two, NULL, NULL) == SQLITE_OK);
    sqlite3_close(database);
}
