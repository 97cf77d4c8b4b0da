"""Text of many kinds, on which every artifact is scored whatever it was calibrated on. A model wrote it for this use.

Each passage has about a hundred tokens. Changing one changes verdicts, so it takes a new revision of the gate.
"""

# ruff: noqa: RUF001

PASSAGES = (
    "The city council voted on Tuesday to replace the old bridge over the river, ending a debate that had lasted for "
    "more than a decade. Engineers had warned that the steel was corroding faster than it could be repaired. Work is "
    "expected to begin in the spring and to take about three years, during which buses will be sent along the northern "
    "road. Several shop owners said that they feared losing customers, and asked the mayor for help with their rents "
    "until the new bridge opens to traffic.",
    "Plants make their own food by photosynthesis. Inside each leaf, a green pigment called chlorophyll absorbs "
    "sunlight, and the energy is used to turn water and carbon dioxide into sugar. Oxygen is released into the air as "
    "a by-product. The rate of the process depends on the amount of light, the temperature and the supply of water, "
    "which is why crops grow slowly in a cold or dry season. Almost all life on Earth depends on it, either directly "
    "or through the food chain.",
    '"You are late again," said her grandfather, without looking up from the clock that he was mending. Mara hung her '
    "wet coat by the stove and did not answer. She had walked the long way round, past the school and the empty "
    'market, trying to decide how to tell him. "I got the letter," she said at last. "They want me to start in '
    'September." He put down his tools, took off his glasses, and was silent for so long that she could hear the rain '
    "on the roof.",
    "User: My laptop connects to the wireless network, but no web page loads. What should I try?\nAssistant: First "
    "check whether other devices on the same network can reach the internet. If they cannot, restart the router. If "
    "they can, the problem is probably on the laptop:\n\n1. Turn off any VPN or proxy.\n2. Forget the network and join "
    "it again.\n3. Make sure that the date and time are correct.\n\nIf none of that helps, tell me which operating "
    "system you use and what error message you see.",
    "// Returns the index of the target in a sorted array, or -1 if it is absent.\nfunction search(items, target) {\n"
    "  let low = 0;\n  let high = items.length - 1;\n  while (low <= high) {\n"
    "    const middle = Math.floor((low + high) / 2);\n    if (items[middle] === target) return middle;\n"
    "    if (items[middle] < target) low = middle + 1;\n    else high = middle - 1;\n  }\n  return -1;\n}\n",
    "A train travels 180 km in 2 hours and 15 minutes. To find its average speed, first write the time in hours: 15 "
    "minutes is a quarter of an hour, so the time is 2.25 hours. The speed is the distance divided by the time, and "
    "180 / 2.25 = 80, so the train averages 80 km per hour. At the same speed, a journey of 300 km would take "
    "300 / 80 = 3.75 hours, which is 3 hours and 45 minutes.",
    "SELECT c.name, SUM(o.total) AS spent\nFROM customers AS c\nJOIN orders AS o ON o.customer_id = c.id\n"
    "WHERE o.status = 'paid'\nGROUP BY c.name\nORDER BY spent DESC\nLIMIT 2;\n\nThe query lists the customers who have "
    'spent the most. The service returns its result as JSON:\n\n{"customers": [{"name": "North Books", "spent": '
    '1250.5}, {"name": "Green Cafe", "spent": 980}], "count": 2}',
    "Le marché ouvre tous les samedis à huit heures, sur la place de la mairie. On y trouve des fruits, du pain et du "
    "fromage de la région.\nDer Zug nach Berlin fährt heute zehn Minuten später ab. Wir bitten um Ihr Verständnis.\n"
    "La biblioteca está cerrada los domingos, pero los libros se pueden devolver por la noche.\n"
    "今天天气很好，我们去公园散步。",
)
