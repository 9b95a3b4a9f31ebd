CREATE TABLE products (name TEXT PRIMARY KEY, price REAL, in_stock INTEGER, supplier TEXT);
INSERT INTO products VALUES
  ('desk lamp', 24.85, 137, 'Brightwell'),
  ('kettle', 38.45, 263, 'Norrvik'),
  ('office chair', 186.35, 73, 'Okabe'),
  ('monitor', 217.65, 58, 'Veltra'),
  ('toaster', 43.15, 319, 'Castellan'),
  ('backpack', 67.95, 184, 'Halloran');

CREATE TABLE customers (name TEXT PRIMARY KEY, city TEXT);
INSERT INTO customers VALUES
  ('Priya Nair', 'Tartu'),
  ('Tom Becker', 'Coimbra'),
  ('Lucia Romano', 'Aarhus'),
  ('Omar Haddad', 'Ghent'),
  ('Mei Chen', 'Graz');

CREATE TABLE orders (id INTEGER PRIMARY KEY, customer TEXT, product TEXT, quantity INTEGER, total REAL);
INSERT INTO orders VALUES
  (1041, 'Priya Nair', 'kettle', 3, 115.35),
  (1042, 'Omar Haddad', 'monitor', 2, 435.30),
  (1043, 'Mei Chen', 'desk lamp', 9, 223.65),
  (1044, 'Tom Becker', 'backpack', 4, 271.80),
  (1045, 'Lucia Romano', 'office chair', 5, 931.75),
  (1046, 'Priya Nair', 'toaster', 7, 302.05),
  (1047, 'Mei Chen', 'monitor', 3, 652.95),
  (1048, 'Omar Haddad', 'backpack', 11, 747.45);
