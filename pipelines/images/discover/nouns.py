"""The default vocabulary of a sentence encoder: a model-written list of everyday things."""

_TEXT = """
alligator ant antelope ape badger bat bear beaver bee beetle bird bison buffalo butterfly camel cat
caterpillar cheetah chicken chimpanzee cockroach cow crab crocodile crow deer dinosaur dog dolphin donkey
dragonfly duck eagle eel elephant fish flamingo fly fox frog giraffe goat goose gorilla grasshopper hamster
hawk hedgehog hippopotamus horse insect jellyfish kangaroo koala ladybird leopard lion lizard llama lobster
mole monkey moose mosquito moth mouse octopus ostrich otter owl panda parrot peacock penguin pig pigeon
porcupine rabbit raccoon rat rhinoceros salmon scorpion seagull seal shark sheep shell shrimp skunk snail
snake sparrow spider squirrel starfish swan tiger toad trout turkey turtle walrus wasp whale wolf worm zebra

baby boy child crowd dancer doctor face farmer foot girl hand man musician runner soldier swimmer woman
worker

airplane ambulance balloon bicycle boat bulldozer bus canoe car cart crane drone engine ferry forklift
helicopter motorcycle rocket sailboat scooter ship skateboard sled submarine tank taxi tire tractor trailer
train tram truck van wheel wheelchair

apple avocado banana bean berry bread broccoli burger cabbage cake candy carrot cheese cherry chocolate
coffee cookie corn cucumber egg fruit garlic grape ice_cream lemon meat melon mushroom noodles nut onion
orange pancake peach pear pepper pie pineapple pizza potato pumpkin rice salad sandwich sausage soup
strawberry sushi tomato vegetable wine

bamboo bark bush cactus daisy fern flower grass leaf lily moss oak orchid palm pine rose seaweed seed
sunflower tree tulip vine wheat willow

beach canyon cave cliff cloud coral desert farm field fire fog forest garden glacier hill ice island lake
lightning meadow moon mountain mud rain rainbow river rock sand sea sky smoke snow star sunset swamp valley
volcano waterfall wave

airport barn bathroom bedroom bridge building cabin castle chimney church city classroom dam door factory
fence fountain garage harbor house kitchen library lighthouse market office park parking_lot pool railway
restaurant road roof ruin shop skyscraper stadium stairs statue street temple tent tower tunnel village wall
warehouse windmill window

armchair bathtub bed bench blanket bookcase cabinet candle carpet chair clock couch curtain desk fan lamp
mirror oven pillow refrigerator shelf sink stool table toilet vase wardrobe washing_machine

bag barrel basket bottle bowl box bucket can cup fork glass jar kettle knife pan plate pot spoon suitcase
tray

battery cable calculator camera circuit_board computer headphones keyboard laptop microphone microscope
phone printer radio robot screen speaker telescope television watch

axe bolt brick broom brush chain drill gear hammer key ladder lock machine nail pipe rope saw scissors screw
shovel spring sword valve wire wrench

belt boot coat dress glasses glove hat helmet jacket mask necklace ring scarf shirt shoe skirt sock suit tie
trousers umbrella

ball bell doll drum flute guitar kite piano racket skis toy trumpet violin

banknote barcode book cartoon chart coin diagram document drawing envelope flag handwriting logo map
newspaper painting pen poster receipt sign stamp

bone bubble cell concrete crack crystal dent fabric feather fur hole leather metal mould plastic rubbish
rust scratch shadow skin stain tile tooth weld wood wound x-ray
"""

NOUNS = [noun.replace("_", " ") for noun in _TEXT.split()]
