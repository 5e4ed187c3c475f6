from support.surface import DOORS, FOLDER, extend

for door, lines in DOORS.items():
    for line in extend(FOLDER / f"{door}.txt", lines()):
        print("+", line)
